// Ops with reducers, recurrences and windows, written as a user would. Each works on [rows,
// length].
#pragma once

#include <cmath>

#include <fusewright/dsl/op.h>

namespace fusewright::test {

using Tensors = std::vector<Tensor>;

/// The mean and the variance of each row, by Welford's algorithm and Chan's merge.
struct Moments {
  [[nodiscard]] Tensors algorithm(const Tensor& x) const {
    const auto merge = [](const Exprs& a, const Exprs& b) {
      const Expr count = a[0] + b[0];
      const Expr gap = b[1] - a[1];
      const Expr share = Halide::select(count == 0, 0, b[0] / count);
      return Exprs{count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share};
    };
    const Tensors all =
        reduce("moments", {{0.0F, 0.0F, 0.0F}, merge, Reducer::commutative}, x.shape(), 1,
               [&](const Index& i) { return Exprs{1.0F, x(i), 0.0F}; });
    return {all[1], compute("variance", all[0].shape(),
                            [&](const Index& i) { return all[2](i) / all[0](i); })};
  }
};

/// Where each row first has its maximum.
struct FirstMaximum {
  Reducer::Law law = Reducer::associative;
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const auto better = [](const Exprs& a, const Exprs& b) {
      const Expr is_later = b[0] > a[0] || a[1] < 0;
      return Exprs{Halide::select(is_later, b[0], a[0]), Halide::select(is_later, b[1], a[1])};
    };
    return reduce("best", {{-INFINITY, -1}, better, law}, x.shape(), 1,
                  [&](const Index& i) { return Exprs{x(i), i[1]}; })[1];
  }
};

struct OnlineSoftmax {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const auto merge = [](const Exprs& a, const Exprs& b) {
      const Expr peak = Halide::max(a[0], b[0]);
      const Expr shift = Halide::select(peak == -INFINITY, 0, peak);
      return Exprs{peak, a[1] * math::exp(a[0] - shift) + b[1] * math::exp(b[0] - shift)};
    };
    const Tensors row = reduce("row", {{-INFINITY, 0.0F}, merge, Reducer::commutative}, x.shape(),
                               1, [&](const Index& i) { return Exprs{x(i), 1.0F}; });
    return compute("y", x.shape(), [&](const Index& i) {
      return math::exp(x(i) - row[0]({i[0]})) / row[1]({i[0]});
    });
  }
};

/// h[t] = h[t - 1] / 2 + x[t].
struct Decay {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const auto compose = [](const Exprs& f, const Exprs& g) {
      return Exprs{f[0] * g[0], f[1] * g[0] + g[1]};
    };
    return scan("h", {{1.0F, 0.0F}, compose, Reducer::associative}, x.shape(), 1,
                [&](const Index& i) { return Exprs{0.5F, x(i)}; })[1];
  }
};

/// The sum of each element and the two before it. With `ramp`, also of its position.
struct CausalWindow {
  bool ramp = false;
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return sum("y", joined(x.shape(), {3}), {2}, [&](const Index& i) {
      const Expr term = Halide::select(i[1] >= i[2], x({i[0], Halide::max(i[1] - i[2], 0)}), 0);
      return ramp ? term + cast(x.dtype(), i[1]) : term;
    });
  }
};

/// Each row attends to itself and the three rows before it.
struct BandedAttention {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Shape pairs{x.extent(0), x.extent(0)};
    const Tensor scores = sum("scores", joined(pairs, {x.extent(1)}), {2},
                              [&](const Index& i) { return x({i[0], i[2]}) * x({i[1], i[2]}); });
    const Tensor weights =
        softmax("weights", compute("logits", pairs, [&](const Index& i) {
                  return Halide::select(i[1] <= i[0] && i[0] - i[1] < 4, scores(i), -INFINITY);
                }));
    return sum("y", joined(x.shape(), {x.extent(0)}), {2},
               [&](const Index& i) { return weights({i[0], i[2]}) * x({i[2], i[1]}); });
  }
};

inline OpInfo on_rows(const char* name) {
  return {.name = name, .examples = {{{f32({"rows", "length"})}}}};
}

inline const Op<Moments> moments(on_rows("test_moments"));
inline const Op<FirstMaximum> first_maximum(on_rows("test_first_maximum"));
inline const Op<OnlineSoftmax> online_softmax(on_rows("test_online_softmax"));
inline const Op<Decay> decay(on_rows("test_decay"));
inline const Op<CausalWindow> causal_window(on_rows("test_causal_window"));
inline const Op<CausalWindow> ramped_window(on_rows("test_ramped_window"), {true});
inline const Op<BandedAttention> banded_attention(on_rows("test_banded_attention"));

}  // namespace fusewright::test
