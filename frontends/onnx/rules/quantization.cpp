// Rules for quantized tensors. Products of them are exact, in i32.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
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

Values quantize_rule(NodeView& n) {
  n.ignore({"saturate"});
  const DType levels = type_in(n, "output_dtype", DType::u8);
  const Value scale = cast(n[1], type_in(n, "precision", n[1].dtype()));
  const Value zero_point = n.has(2) ? n[2] : scalar(n.graph(), 0, levels);
  return {call("quantize", {n[0], scale, zero_point}, layout_of(n))};
}

Values dequantize_rule(NodeView& n) {
  Values operands = n.operands();
  const DType dtype = type_in(n, "output_dtype", n[1].dtype());
  if (size_of(dtype) > size_of(n[1].dtype())) operands[1] = cast(n[1], dtype);
  return {cast(call("dequantize", operands, layout_of(n)), dtype)};
}

Values dynamic_quantize(NodeView& n) {
  const Value zero = scalar_like(n[0], 0);
  const Value low = minimum(amin(n[0]), zero);
  const Value high = maximum(amax(n[0]), zero);
  const Value scale = where(equal(high, low), scalar_like(n[0], 1), (high - low) / 255);
  const Value zero_point = quantize(-low, scale, scalar(n.graph(), 0, DType::u8));
  return {quantize(n[0], scale, zero_point), scale, zero_point};
}

/// A scale or a zero point. A vector of them lies along the axis that `trailing` others follow.
Value parameter(Value values, int trailing) {
  if (product(values.shape()) == 1) return reshape(values, {});
  return values.rank() == 1 ? reshape(values, joined(values.shape(), Shape(trailing, 1))) : values;
}

Value centered(Value x, std::optional<Value> zero_point, int trailing) {
  const Value wide = cast(x, DType::i32);
  return zero_point ? wide - cast(parameter(*zero_point, trailing), DType::i32) : wide;
}

Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero) {
  return matmul(centered(a, a_zero, 1), centered(b, b_zero, 0));
}

Value integer_conv(NodeView& n, Value x, std::optional<Value> x_zero, Value weights,
                   std::optional<Value> weights_zero, std::optional<Value> bias) {
  Values operands{centered(x, x_zero, 0), centered(weights, weights_zero, weights.rank() - 1)};
  if (bias) operands.push_back(*bias);
  return call("conv", operands, n.attrs());
}

/// For the ops whose operands are two triples of a tensor, its scale and its zero point, then the
/// result's scale and zero point.
Values requantize(NodeView& n, Value sums, int first_trailing, int second_trailing) {
  const auto scale = [&](size_t operand, int trailing) {
    return cast(parameter(n[operand], trailing), DType::f32);
  };
  const Value factor = scale(1, first_trailing) * scale(4, second_trailing) / scale(6, 0);
  const Value real = cast(sums, DType::f64) * cast(factor, DType::f64);
  return {quantize(real, scalar_like(real, 1), n[7])};
}

}  // namespace

Rules quantization_rules() {
  return {
      {"ConvInteger",
       [](NodeView& n) {
         return Values{integer_conv(n, n[0], n.optional(2), n[1], n.optional(3), {})};
       }},
      {"DequantizeLinear", dequantize_rule},
      {"DynamicQuantizeLinear", dynamic_quantize},
      {"MatMulInteger",
       [](NodeView& n) {
         return Values{integer_matmul(n[0], n.optional(2), n[1], n.optional(3))};
       }},
      {"QLinearConv",
       [](NodeView& n) {
         return requantize(n, integer_conv(n, n[0], n[2], n[3], n[5], n.optional(8)), 0,
                           n[0].rank() - 2);
       }},
      {"QLinearMatMul",
       [](NodeView& n) { return requantize(n, integer_matmul(n[0], n[2], n[3], n[5]), 1, 0); }},
      {"QuantizeLinear", quantize_rule},
  };
}

}  // namespace fusewright::onnx
