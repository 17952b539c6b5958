// Rules for what ONNX Runtime's quantizers write.
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/rules/quantization.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

/// The matrix whose rows are blocks of fields of `bits`. Each block has a scale, and either a zero
/// point or the middle level for one. `blocks` may give the block of each element of a row.
Value dequantize_rows(Value bytes, Value scales, std::optional<Value> zero_points, int64_t bits,
                      int64_t block_size, std::optional<Value> blocks = {}) {
  require(bits == 2 || bits == 4 || bits == 8, "bits must be 2, 4 or 8, not {}", bits);
  const int last = bytes.rank() - 1;
  Values operands{unpack_bits(bytes, static_cast<int>(bits), zero_points ? "unsigned" : "excess")};
  const Shape shape = with(bytes.shape(), last, ceil_div(operands[0].shape().back(), block_size));
  operands.push_back(reshape(scales, shape));
  if (zero_points && is_float(zero_points->dtype())) {
    operands.push_back(reshape(*zero_points, shape));
  } else if (zero_points) {
    const Value packed = reshape(*zero_points, with(shape, last, ceil_div(shape.back() * bits, 8)));
    operands.push_back(slice(unpack_bits(packed, static_cast<int>(bits)), last, 0, shape.back()));
  }
  if (blocks) {
    operands[0] = slice(operands[0], last, 0, product(blocks->shape()));
    for (size_t i = 1; i < operands.size(); ++i) operands[i] = gather(operands[i], *blocks, last);
  }
  return call("dequantize", operands, {{"axis", last}, {"block_size", blocks ? 1 : block_size}});
}

int64_t block_size_of(NodeView& n, int64_t fallback) {
  const int64_t size = n.integer("block_size", fallback);
  require(size > 0 && size % 8 == 0 && size <= INT32_MAX, "block_size cannot be {}", size);
  return size;
}

Values matmul_n_bits(NodeView& n) {
  require(!n.flag("weight_prepacked"), "weights that are packed for one kernel cannot be read");
  const auto depth = n.get<int64_t>("K");
  const auto columns = n.get<int64_t>("N");
  const int64_t bits = n.integer("bits", 4);
  const int64_t block_size = block_size_of(n, 0);
  require(depth > 0 && depth <= INT32_MAX && columns > 0 && bits > 0 && bits <= 8,
          "K, N and bits cannot be {}, {} and {}", depth, columns, bits);
  const Value bytes =
      reshape(n[1], {columns, ceil_div(depth, block_size) * (block_size * bits / 8)});
  const Value rows = dequantize_rows(bytes, n[2], n.optional(3), bits, block_size, n.optional(4));
  const Value weights = transpose(slice(rows, 1, 0, depth));

  // The level is the least accuracy that is allowed, and only that of int8 is worth having.
  constexpr int64_t int8_level = 4;
  const Value a = n[0];
  const Value y =
      n.integer("accuracy_level", 0) != int8_level || a.rank() < 2
          ? matmul(a, weights)
          : call("quantizing_batch_matmul",
                 {a, broadcast_to(weights, joined(only(a.shape(), axis_range(0, a.rank() - 2)),
                                                  weights.shape()))});
  return {n.has(5) ? y + n[5] : y};
}

Values gather_block_quantized(NodeView& n) {
  const bool is_narrow = n.narrow_type(0).has_value();
  n.narrow_result().reset();
  const int axis = normalize_axis(n.integer("quantize_axis", 1), n[0].rank());
  const int64_t bits = n.integer("bits", 4);
  const int64_t block_size = block_size_of(n, 128);
  const auto decoded = [&] {
    if (is_narrow) {
      Values operands{n[0], n[2]};
      if (n.has(3)) operands.push_back(n[3]);
      return call("dequantize", operands, {{"axis", axis}, {"block_size", block_size}});
    }
    require(axis == n[0].rank() - 1, "packed bytes must be quantized along their last axis");
    return dequantize_rows(n[0], n[2], n.optional(3), bits, block_size);
  };
  const Value table = decoded();
  table.graph().set_label(table, n[0].label());
  return {
      gather(table, n[1], normalize_axis(n.integer("gather_axis", 0), n[0].rank()), BadIds::zeros)};
}

/// (a - a_zero) * a_scale times (b - b_zero) * b_scale, plus any bias.
Values scaled_matmul(const Values& a, Value b, Value b_scale, std::optional<Value> b_zero,
                     std::optional<Value> bias) {
  const Value sums =
      integer_matmul(a[0], a.size() > 2 ? std::optional(a[2]) : std::nullopt, b, b_zero);
  const Value y =
      cast(sums, DType::f32) * (widen(parameter(a[1], 1)) * widen(parameter(b_scale, 0)));
  return {cast(bias ? y + widen(*bias) : y, b_scale.dtype())};
}

/// The operand `first`, by the scale and the optional zero point that follow it.
Value real(NodeView& n, size_t first) {
  Values operands{n[first], n[first + 1]};
  if (n.has(first + 2)) operands.push_back(n[first + 2]);
  return call("dequantize", operands);
}

/// `y` by the scale at `first`, and the zero point after it. Without one it has the type of operand
/// 0.
Values quantized(NodeView& n, Value y, size_t first) {
  return {
      quantize(y, n[first], n.optional(first + 1).value_or(scalar(n.graph(), 0, n[0].dtype())))};
}

Rule linear_unary(const std::function<Value(NodeView&, Value)>& function) {
  return [=](NodeView& n) { return quantized(n, function(n, real(n, 0)), 3); };
}

Rule linear_binary(Value (*function)(Value, Value)) {
  return [=](NodeView& n) { return quantized(n, function(real(n, 0), real(n, 3)), 6); };
}

/// For an op on images that has the attribute `channels_last`.
Value with_channels_first(NodeView& n, Value x, const std::function<Value(Value)>& function) {
  return n.flag("channels_last") ? moveaxis(function(moveaxis(x, -1, 1)), 1, -1) : function(x);
}

Value linear_softmax(NodeView& n, Value x) {
  constexpr int64_t first_with_one_axis = 13;
  const int axis = normalize_axis(n.integer("axis", -1), x.rank());
  if (n.get<int64_t>("opset") >= first_with_one_axis) return softmax(x, axis);
  const Shape rows = only(x.shape(), axis_range(0, axis));
  return reshape(
      softmax(reshape(x, joined(rows, {product(without(x.shape(), axis_range(0, axis)))}))),
      x.shape());
}

Value global_average_pool(NodeView& n, Value x) {
  return with_channels_first(n, x, [](Value image) {
    const Axes axes = axis_range(2, image.rank());
    return mean(image, {axes.begin(), axes.end()}, true);
  });
}

Values linear_concat(NodeView& n) {
  Values parts;
  for (size_t first = 2; n.has(first); first += 3) parts.push_back(real(n, first));
  require(!parts.empty(), "there is nothing to join");
  return quantized(n, concat(parts, normalize_axis(n.get<int64_t>("axis"), parts[0].rank())), 0);
}

Values quantized_gemm(NodeView& n) {
  const Value a = n.flag("transA") ? transpose(n[0]) : n[0];
  Value sums = integer_matmul(a, n[2], n.flag("transB") ? transpose(n[3]) : n[3], n[5]);
  if (n.has(6)) sums = sums + n[6];
  const Value factor = parameter(n[1], 0) * parameter(n[4], 0) * n.number("alpha", 1);
  if (!n.has(7)) return {cast(sums, DType::f32) * factor};
  return {
      round_to_levels(cast(sums, DType::f32) * (factor / parameter(n[7], 0)), parameter(n[8], 0))};
}

}  // namespace

Rules microsoft_quantization_rules() {
  return {
      {"com.microsoft::DequantizeLinear", dequantize_rule},
      {"com.microsoft::DynamicQuantizeMatMul",
       [](NodeView& n) {
         return scaled_matmul(dynamic_quantize(n[0]), n[1], n[2], n.optional(3), n.optional(4));
       }},
      {"com.microsoft::GatherBlockQuantized", gather_block_quantized},
      {"com.microsoft::MatMulIntegerToFloat",
       [](NodeView& n) {
         return scaled_matmul(with_optional({n[0], n[2]}, n.optional(4)), n[1], n[3], n.optional(5),
                              n.optional(6));
       }},
      {"com.microsoft::MatMulNBits", matmul_n_bits},
      {"com.microsoft::QGemm", quantized_gemm},
      {"com.microsoft::QLinearAdd", linear_binary(operator+)},
      {"com.microsoft::QLinearAveragePool", linear_unary([](NodeView& n, Value x) {
         return with_channels_first(
             n, x, [&](Value image) { return call("average_pool", {image}, n.attrs()); });
       })},
      {"com.microsoft::QLinearConcat", linear_concat},
      {"com.microsoft::QLinearConv",
       [](NodeView& n) {
         return Values{with_channels_first(n, n[0], [&](Value x) { return linear_conv(n, x); })};
       }},
      {"com.microsoft::QLinearGlobalAveragePool", linear_unary(global_average_pool)},
      {"com.microsoft::QLinearLeakyRelu",
       linear_unary([](NodeView& n, Value x) { return call("leaky_relu", {x}, n.attrs()); })},
      {"com.microsoft::QLinearMul", linear_binary(operator*)},
      {"com.microsoft::QLinearReduceMean", linear_unary([](NodeView& n, Value x) {
         return mean(x, n.get<std::vector<int64_t>>("axes"), n.flag("keepdims", true));
       })},
      {"com.microsoft::QLinearSigmoid",
       linear_unary([](NodeView&, Value x) { return sigmoid(x); })},
      {"com.microsoft::QLinearSoftmax", linear_unary(linear_softmax)},
      {"com.microsoft::QLinearWhere",
       [](NodeView& n) { return quantized(n, where(n[0], real(n, 1), real(n, 4)), 7); }},
      {"com.microsoft::QuantizeLinear", quantize_rule},
  };
}

}  // namespace fusewright::onnx
