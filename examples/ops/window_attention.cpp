// Sliding-window attention with sinks, as in gpt-oss. Query t sees the keys from t - window + 1 to
// t, and each head has one more logit, which takes a share of the softmax and has no value.
//
// It is written densely. The compiler finds the blocks that the mask rules out.
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

struct WindowAttention {
  int64_t window = 4;
  void attributes(Attributes& a) { a.integer("window", window); }

  [[nodiscard]] Tensor algorithm(const Tensor& q, const Tensor& k, const Tensor& v,
                                 const Tensor& sinks) const {
    require(q.rank() == 3, "the queries must be [heads, tokens, width], not {}", q.shape());
    require(window > 0 && window <= INT32_MAX, "the window cannot be {}", window);
    for (const Tensor& each : {k, v})
      require_shape(each, q.shape(), "the keys and the values must have the shape of the queries");
    require_shape(sinks, {q.extent(0)}, "each head needs one sink");
    const Shape pairs{q.extent(0), q.extent(1), q.extent(1)};

    const Tensor scores = sum("scores", joined(pairs, {q.extent(2)}), {3}, [&](const Index& i) {
      return widen(q({i[0], i[1], i[3]})) * widen(k({i[0], i[2], i[3]}));
    });
    const Tensor logits = compute("logits", pairs, [&](const Index& i) {
      const Expr is_visible = i[2] <= i[1] && i[1] - i[2] < static_cast<int>(window);
      const Expr scale = 1 / Halide::sqrt(cast(scores.dtype(), q.extent(2)));
      return Halide::select(is_visible, scores(i) * scale, literal(scores.dtype(), -INFINITY));
    });
    const Tensor sink =
        compute("sink", {q.extent(0), 1}, [&](const Index& i) { return sinks({i[0]}); });
    const Tensor weights = softmax("weights", logits, {.sink = sink});
    const Tensor y = sum("attended", joined(q.shape(), {q.extent(1)}), {3}, [&](const Index& i) {
      return weights({i[0], i[1], i[3]}) * widen(v({i[0], i[3], i[2]}));
    });
    return compute("y", q.shape(), [&](const Index& i) { return cast(q.dtype(), y(i)); });
  }
};

const Op<WindowAttention> window_attention{
    {.name = "window_attention",
     .onnx = "example::WindowAttention",
     .operands = {"queries", "keys", "values", "sinks"},
     .examples = {{{f32({"h", "t", 16}), f32({"h", "t", 16}), f32({"h", "t", 16}), f32({"h"})}}}}};

}  // namespace
}  // namespace fusewright
