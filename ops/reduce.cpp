#include <algorithm>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// A stage of the reduced shape, from an operand and the axes to reduce.
using ReduceAxes = Tensor (*)(const Tensor& x, const Axes& axes);

/// `x` converted, with `axes` put back as extents of 1.
Tensor finish(const Tensor& x, DType dtype, const Axes& axes) {
  Shape shape = x.shape();
  Axes sorted = axes;
  std::ranges::sort(sorted);
  for (const int axis : sorted) shape.insert(shape.begin() + axis, 1);
  return compute("y", shape, [&](const Index& i) { return cast(dtype, x(without(i, axes))); });
}

struct Reduce {
  ReduceAxes reducer = nullptr;
  std::vector<int64_t> axes;  // none means all
  bool keepdims = false;
  void attributes(Attributes& a) {
    a.axes("axes", axes);
    a.flag("keepdims", keepdims);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Axes along = axes.empty() ? axis_range(0, x.rank()) : normalize_axes(axes, x.rank());
    return finish(reducer(x, along), x.dtype(), keepdims ? along : Axes{});
  }
};

template <Combiner Combine>
Tensor combined(const Tensor& x, const Axes& axes) {
  return reduce("total", Combine, x.shape(), axes, [&](const Index& i) { return widen(x(i)); });
}

Tensor average(const Tensor& x, const Axes& axes) {
  const Tensor total = sum("total", x.shape(), axes, [&](const Index& i) {
    // A mean fits its type even where the sum does not.
    return is_integer(x.dtype()) && size_of(x.dtype()) < 8 ? cast(DType::i64, x(i)) : widen(x(i));
  });
  const Expr count = dim_as(DType::i64, product(only(x.shape(), axes)));
  return compute("mean", total.shape(), [&](const Index& i) {
    if (is_float(x.dtype())) return total(i) / cast(total.dtype(), count);
    return Halide::div_round_to_zero(total(i), cast(total.dtype(), Halide::max(count, 1)));
  });
}

Tensor squares(const Tensor& x, const Axes& axes) {
  return sum("total", x.shape(), axes,
             [&](const Index& i) { return combine(Combiner::product, widen(x(i)), widen(x(i))); });
}

Tensor as_real(const Tensor& x) {
  const DType dtype = is_float(x.dtype()) ? widen(x.dtype()) : DType::f64;
  return compute("real", x.shape(), [&](const Index& i) { return cast(dtype, x(i)); });
}

Tensor length(const Tensor& x, const Axes& axes) {
  const Tensor total = squares(as_real(x), axes);
  return compute("root", total.shape(), [&](const Index& i) { return Halide::sqrt(total(i)); });
}

Tensor log_sum_exp(const Tensor& operand, const Axes& axes) {
  const Tensor x = as_real(operand);
  const Tensor peak = reduce("peak", Combiner::max, x.shape(), axes, x);
  const auto shift = [&](const Index& i) {
    return Halide::select(Halide::abs(peak(i)) == identity_of(Combiner::min, x.dtype()), 0,
                          peak(i));
  };
  const Tensor total = sum("total", x.shape(), axes, [&](const Index& i) {
    return math::exp(x(i) - shift(without(i, axes)));
  });
  return compute("log", total.shape(),
                 [&](const Index& i) { return math::log(total(i)) + shift(i); });
}

/// The first `count` of these examples.
Op<Reduce> reduction(const char* name, ReduceAxes reducer, size_t count = 4) {
  std::vector<Example> examples{{{f32({"m", "n"})}, {{"axes", 1}}},
                                {{f16({5, "m", 37})}, {{"axes", 1}, {"keepdims", 1}}},
                                {{i32({3, 2, 70})}, {{"axes", Shape{0, -1}}}},
                                {{f64({3, 5})}}};
  examples.resize(count);
  return Op<Reduce>({.name = name, .examples = examples}, {reducer});
}

const auto sum_op = reduction("sum", combined<Combiner::sum>);
const auto prod_op = reduction("prod", combined<Combiner::product>);
const auto amax_op = reduction("amax", combined<Combiner::max>);
const auto amin_op = reduction("amin", combined<Combiner::min>);
const auto mean_op = reduction("mean", average);
const auto sum_squares_op = reduction("sum_squares", squares, 1);
const auto l2_norm_op = reduction("l2_norm", length, 1);
const auto logsumexp_op = reduction("logsumexp", log_sum_exp, 2);

struct ArgExtreme {
  Combiner combiner = Combiner::max;
  int64_t axis = 0;
  bool keepdims = true;
  bool last = false;  // of equal extremes
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.flag("keepdims", keepdims);
    a.flag("select_last_index", last);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Axes row{normalize_axis(axis, x.rank())};
    require_at_least(x.extent(row[0]), 1, "an empty axis has no extreme");
    const Body value = [&](const Index& i) { return widen(x(i)); };
    const Tensor extreme = reduce("extreme", combiner, x.shape(), row, value);
    const Combiner choice = last ? Combiner::max : Combiner::min;
    const Tensor position = reduce("position", choice, x.shape(), row, [&](const Index& i) {
      return Halide::select(value(i) == extreme(without(i, row)) || value(i) != value(i), i[row[0]],
                            last ? Expr(-1) : Expr(x.extent(row[0])));
    });
    return finish(position, DType::i64, keepdims ? row : Axes{});
  }
};

Op<ArgExtreme> arg_extreme(const char* name, const char* onnx, Combiner combiner) {
  return Op<ArgExtreme>({.name = name,
                         .onnx = onnx,
                         .examples = {{{f32({"m", Dim("n") + 1})}, {{"axis", 1}}},
                                      {{i8({19, "n"})}, {{"select_last_index", 1}}},
                                      {{i8({19, 1})}, {{"select_last_index", 1}}}}},
                        {combiner});
}

const auto argmax_op = arg_extreme("argmax", "ArgMax", Combiner::max);
const auto argmin_op = arg_extreme("argmin", "ArgMin", Combiner::min);

}  // namespace

Value sum(Value x, std::vector<int64_t> axes, bool keepdims) {
  return sum_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value mean(Value x, std::vector<int64_t> axes, bool keepdims) {
  return mean_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value prod(Value x, std::vector<int64_t> axes, bool keepdims) {
  return prod_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value amax(Value x, std::vector<int64_t> axes, bool keepdims) {
  return amax_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value amin(Value x, std::vector<int64_t> axes, bool keepdims) {
  return amin_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value sum_squares(Value x, std::vector<int64_t> axes, bool keepdims) {
  return sum_squares_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value l2_norm(Value x, std::vector<int64_t> axes, bool keepdims) {
  return l2_norm_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value logsumexp(Value x, std::vector<int64_t> axes, bool keepdims) {
  return logsumexp_op({.axes = std::move(axes), .keepdims = keepdims}, x);
}
Value argmax(Value x, int axis, bool keepdims) {
  return argmax_op({.axis = axis, .keepdims = keepdims}, x);
}
Value argmin(Value x, int axis, bool keepdims) {
  return argmin_op({.axis = axis, .keepdims = keepdims}, x);
}

}  // namespace fusewright
