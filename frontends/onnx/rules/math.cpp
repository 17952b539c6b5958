// Rules for elementwise ops and reductions.
#include <limits>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

Values cast_rule(NodeView& n) {
  n.ignore({"round_mode"});
  const bool saturate = n.flag("saturate", true);
  n.narrow_result() = n.has(1) ? n.narrow_type(1) : narrow_type_of(n.integer("to", 0));
  if (const std::optional<NarrowType>& narrow = n.narrow_result())
    return {cast_to_narrow(n[0], *narrow, saturate)};
  return {cast(n[0], n.has(1) ? n[1].dtype() : dtype_of(n.integer("to", 0)))};
}

Values clip(NodeView& n) {
  Value x = n[0];
  if (const auto low = n.find<double>("min")) x = maximum(x, scalar_like(x, *low));
  if (const auto high = n.find<double>("max")) x = minimum(x, scalar_like(x, *high));
  if (n.has(1)) x = maximum(x, n[1]);
  if (n.has(2)) x = minimum(x, n[2]);
  return {x};
}

Value gelu_of(NodeView& n, Value x) {
  return n.choice("approximate", {"none", "tanh"}) == "tanh" ? gelu_tanh(x) : gelu(x);
}

Values pow_rule(NodeView& n) {
  const DType dtype = n[0].dtype();
  // The base's type may not hold the exponent: as an f16, 2049 is even.
  const bool as_is = n[1].dtype() == dtype || (!is_float(dtype) && !is_float(n[1].dtype()));
  const DType common = as_is ? dtype : is_float(dtype) ? widen(dtype) : DType::f64;
  const std::optional<Array>& fixed = n[1].node().constant;
  // A cast would hide from `pow` that the exponent is a constant.
  const Value exponent = fixed && n[1].dtype() != common
                             ? n.graph().constant(Array({common, fixed->shape()}, fixed->numbers()))
                             : cast(n[1], common);
  return {cast(pow(cast(n[0], common), exponent), dtype)};
}

Values is_inf(NodeView& n) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  require(is_float(n[0].dtype()), "takes a floating-point type, not {}", n[0].dtype());
  // Nothing equals NaN.
  const auto is = [&](const char* attribute, double value) {
    return equal(n[0], scalar_like(n[0], n.flag(attribute, true) ? value : infinity * 0));
  };
  return {logical_or(is("detect_positive", infinity), is("detect_negative", -infinity))};
}

Values bit_shift(NodeView& n) {
  n.get<std::string>("direction");
  const bool left = n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return {left ? left_shift(n[0], n[1]) : right_shift(n[0], n[1])};
}

Value hardmax(Value x, int axis) {
  return cast(moveaxis(one_hot(argmax(x, axis), x.shape()[axis]), -1, axis), x.dtype());
}

/// Before opset 13, these span every axis from `axis` on.
Rule along_axis(Value (*function)(Value, int)) {
  return [function](NodeView& n) -> Values {
    const int axis = n.axis(n.opset() < 13 ? 1 : -1);
    if (n.opset() >= 13 || axis == n[0].rank() - 1) return {function(n[0], axis)};
    const Axes leading = axis_range(0, axis);
    const Shape& shape = n[0].shape();
    const Value rows =
        reshape(n[0], {product(only(shape, leading)), product(without(shape, leading))});
    return {reshape(function(rows, 1), shape)};
  };
}

using Reducer = Value (*)(Value, std::vector<int64_t>, bool);

Rule reduction(Reducer reduce) {
  return [reduce](NodeView& n) -> Values {
    const std::vector<int64_t> axes = n.fixed_list("axes", 1).value_or(std::vector<int64_t>{});
    const bool keepdims = n.flag("keepdims", true);
    // Over no axes, the sum of squares still squares.
    if (n.flag("noop_with_empty_axes") && axes.empty()) {
      return {reduce(expand_dims(n[0], 0), {0}, false)};
    }
    return {reduce(n[0], axes, keepdims)};
  };
}

Value l1_norm(Value x, std::vector<int64_t> axes, bool keepdims) {
  return sum(abs(x), std::move(axes), keepdims);
}

Value log_sum(Value x, std::vector<int64_t> axes, bool keepdims) {
  const Value real = is_float(x.dtype()) ? widen(x) : cast(x, DType::f64);
  return cast(log(sum(real, std::move(axes), keepdims)), x.dtype());
}

Rule cumulative(const char* op) {
  return [op](NodeView& n) -> Values {
    const std::vector<int64_t> axis = n.fixed_list("axis", 1).value_or(std::vector<int64_t>{});
    require(axis.size() == 1, "takes one axis, not {}", axis);
    Attrs attrs = n.attrs();
    attrs["axis"] = axis[0];
    return {call(op, {n[0]}, attrs)};
  };
}

Values lp_normalization(NodeView& n) {
  const int64_t p = n.integer("p", 2);
  require(p == 1 || p == 2, "p is {} but must be 1 or 2", p);
  const Value norm = (p == 1 ? l1_norm : l2_norm)(widen(n[0]), {n.axis(-1)}, true);
  const Value zero = scalar_like(norm, 0);
  return {cast(where(equal(norm, zero), zero, widen(n[0]) / norm), n[0].dtype())};
}

Values mean_variance_normalization(NodeView& n) {
  const auto axes = n.find<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>{0, 2, 3});
  const Value centered = widen(n[0]) - mean(widen(n[0]), axes, true);
  const Value deviation = sqrt(mean(centered * centered, axes, true));
  return {cast(centered / (deviation + n.number("epsilon", 1e-9)), n[0].dtype())};
}

Rule variadic(Value (*combine)(Value, Value)) {
  return [combine](NodeView& n) -> Values {
    Value result = n[0];
    for (size_t i = 1; i < n.operands().size(); ++i) result = combine(result, n[i]);
    return {result};
  };
}

Values mean_rule(NodeView& n) {
  return {variadic(operator+)(n)[0] / static_cast<double>(n.operands().size())};
}

Values prelu(NodeView& n) {
  return {where(less(n[0], scalar_like(n[0], 0)), n[0] * broadcast_to(n[1], n[0].shape()), n[0])};
}

/// A gated unit: the first operand's activation times the second.
Rule gated(const std::function<Value(NodeView&, Value)>& activation) {
  return [activation](NodeView& n) -> Values {
    return {cast(activation(n, widen(n[0])) * widen(n[1]), n[0].dtype())};
  };
}

}  // namespace

Rules math_rules() {
  return {
      {"BitCast",
       [](NodeView& n) { return Values{bitcast(n[0], dtype_of(n.get<int64_t>("to")))}; }},
      {"BitShift", bit_shift},
      {"Cast", cast_rule},
      {"CastLike", cast_rule},
      {"Clip", clip},
      {"CumProd", cumulative("cumprod")},
      {"CumSum", cumulative("cumsum")},
      {"Det", [](NodeView& n) { return Values{det(n[0])}; }},
      {"GeGLU", gated(gelu_of)},
      {"Gelu", [](NodeView& n) { return Values{gelu_of(n, n[0])}; }},
      {"Hardmax", along_axis(hardmax)},
      {"IsInf", is_inf},
      {"LogSoftmax", along_axis(log_softmax)},
      {"LpNormalization", lp_normalization},
      {"Max", variadic(maximum)},
      {"Mean", mean_rule},
      {"MeanVarianceNormalization", mean_variance_normalization},
      {"Min", variadic(minimum)},
      {"Mod",
       [](NodeView& n) {
         return Values{n.flag("fmod") ? fmod(n[0], n[1]) : remainder(n[0], n[1])};
       }},
      {"PRelu", prelu},
      {"Pow", pow_rule},
      {"ReduceL1", reduction(l1_norm)},
      {"ReduceL2", reduction(l2_norm)},
      {"ReduceLogSum", reduction(log_sum)},
      {"ReduceLogSumExp", reduction(logsumexp)},
      {"ReduceMax", reduction(amax)},
      {"ReduceMean", reduction(mean)},
      {"ReduceMin", reduction(amin)},
      {"ReduceProd", reduction(prod)},
      {"ReduceSum", reduction(sum)},
      {"ReduceSumSquare", reduction(sum_squares)},
      {"Softmax", along_axis(softmax)},
      {"Sum", variadic(operator+)},
      {"SwiGLU", gated([](NodeView& n, Value x) { return call("swish", {x}, n.attrs()); })},
  };
}

}  // namespace fusewright::onnx
