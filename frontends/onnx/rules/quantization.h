// What ONNX's quantized ops and ONNX Runtime's have in common.
#pragma once

#include <fusewright/frontends/onnx/node_view.h>

namespace fusewright::onnx {

Values quantize_rule(NodeView& n);
Values dequantize_rule(NodeView& n);
/// The levels, their scale and their zero point.
Values dynamic_quantize(Value x);

/// A scale or a zero point. A vector of them lies along the axis that `trailing` others follow.
Value parameter(Value values, int trailing);

/// The exact product of the levels less their zero points, in i32.
Value integer_matmul(Value a, std::optional<Value> a_zero, Value b, std::optional<Value> b_zero);

/// QLinearConv, of `x` in place of its first operand.
Value linear_conv(NodeView& n, Value x);

}  // namespace fusewright::onnx
