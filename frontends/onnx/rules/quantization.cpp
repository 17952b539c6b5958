// Rules for quantized tensors. Products of them are exact, in i32.
#include <fusewright/frontends/onnx/rules/quantization.h>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

Attrs layout_of(NodeView& n) {
  return {{"axis", n.integer("axis", 1)}, {"block_size", n.integer("block_size", 0)}};
}

/// The type in an attribute, where 0 stands for `fallback`.
DType type_in(NodeView& n, const char* attribute, DType fallback) {
  const int64_t type = n.integer(attribute, 0);
  return type == 0 ? fallback : dtype_of(type);
}

Value centered(Value x, std::optional<Value> zero_point, int trailing) {
  require(is_integer(x.dtype()), "{:?} must be integers", x.label());
  const Value wide = cast(x, DType::i32);
  return zero_point ? wide - cast(parameter(*zero_point, trailing), DType::i32) : wide;
}

Value integer_conv(NodeView& n, Value x, std::optional<Value> x_zero, Value weights,
                   std::optional<Value> weights_zero, std::optional<Value> bias) {
  Values operands{centered(x, x_zero, 0), centered(weights, weights_zero, weights.rank() - 1)};
  if (bias) operands.push_back(*bias);
  return call("conv", operands, n.attrs());
}

/// For the ops whose operands are two triples of a tensor, its scale and its zero point, then the
/// result's scale and zero point.
Value requantize(NodeView& n, Value sums, int first_trailing, int second_trailing) {
  const auto scale = [&](size_t operand, int trailing) {
    return cast(parameter(n[operand], trailing), DType::f32);
  };
  const Value factor = scale(1, first_trailing) * scale(4, second_trailing) / scale(6, 0);
  return round_to_levels(cast(sums, DType::f32) * factor, parameter(n[7], 0));
}

}  // namespace

Values quantize_rule(NodeView& n) {
  const bool saturate = n.flag("saturate", true);
  const std::optional<NarrowType> asked = narrow_type_of(n.integer("output_dtype", 0));
  const std::optional<NarrowType> narrow = n.narrow_result() = n.has(2) ? n.narrow_type(2) : asked;
  const DType levels = asked ? asked->held_as : type_in(n, "output_dtype", DType::u8);
  const Value scale = cast(n[1], type_in(n, "precision", n[1].dtype()));
  const Value zero_point = n.has(2) ? n[2] : scalar(n.graph(), 0, levels);
  require(narrow || is_integer(zero_point.dtype()), "it cannot quantize to {}", zero_point.dtype());
  Attrs attrs = layout_of(n);
  if (narrow) attrs["bits"] = int64_t{narrow->bits};
  const Value y = call("quantize", {n[0], scale, zero_point}, attrs);
  return {is_float(y.dtype()) ? cast_to_narrow(y, narrow.value(), saturate) : y};
}

Values dequantize_rule(NodeView& n) {
  n.narrow_result().reset();
  Values operands = n.operands();
  const DType dtype = type_in(n, "output_dtype", n[1].dtype());
  if (size_of(dtype) > size_of(n[1].dtype())) operands[1] = cast(n[1], dtype);
  return {cast(call("dequantize", operands, layout_of(n)), dtype)};
}

Values dynamic_quantize(Value x) {
  const Value zero = scalar_like(x, 0);
  const Value low = minimum(amin(x), zero);
  const Value high = maximum(amax(x), zero);
  const Value scale = where(equal(high, low), scalar_like(x, 1), (high - low) / 255);
  const Value zero_point = quantize(-low, scale, scalar(x.graph(), 0, DType::u8));
  return {quantize(x, scale, zero_point), scale, zero_point};
}

Value parameter(Value values, int trailing) {
  if (product(values.shape()) == 1) return reshape(values, {});
  return values.rank() == 1 ? reshape(values, joined(values.shape(), Shape(trailing, 1))) : values;
}

Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero) {
  return matmul(centered(a, a_zero, 1), centered(b, b_zero, 0));
}

Value linear_conv(NodeView& n, Value x) {
  return requantize(n, integer_conv(n, x, n[2], n[3], n[5], n.optional(8)), 0, x.rank() - 2);
}

Rules quantization_rules() {
  return {
      {"ConvInteger",
       [](NodeView& n) {
         return Values{integer_conv(n, n[0], n.optional(2), n[1], n.optional(3), {})};
       }},
      {"DequantizeLinear", dequantize_rule},
      {"DynamicQuantizeLinear", [](NodeView& n) { return dynamic_quantize(n[0]); }},
      {"MatMulInteger",
       [](NodeView& n) {
         return Values{integer_matmul(n[0], n.optional(2), n[1], n.optional(3))};
       }},
      {"QLinearConv", [](NodeView& n) { return Values{linear_conv(n, n[0])}; }},
      {"QLinearMatMul",
       [](NodeView& n) {
         return Values{requantize(n, integer_matmul(n[0], n[2], n[3], n[5]), 1, 0)};
       }},
      {"QuantizeLinear", quantize_rule},
  };
}

}  // namespace fusewright::onnx
