// What rewrites look for in a mid-level graph.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include <fusewright/dsl/recognise.h>

namespace fusewright {

bool is_op(Value value, std::string_view op);
inline bool has_op(const Node& node, std::string_view op) { return is_op(Value(node, 0), op); }
template <typename T>
const T& attribute(const Node& node, const std::string& name) {
  return std::get<T>(node.attrs.at(name));
}
/// An operand of the op that makes `value`.
inline Value operand_of(Value value, size_t position = 0) {
  return value.node().operands[position];
}

/// What `value` repeats, if it is a broadcast. Otherwise itself.
Value unbroadcast(Value value);
/// The constant that `value` is a rearrangement of.
std::optional<Array> constant_under(Value value);
/// Whether it is one, and each element has a magnitude below `limit`.
bool is_constant_below(Value value, double limit);
/// The number that every element of `value` is.
std::optional<double> number_in(Value value);

/// Whether the op is elementwise, and computes the same under another shape. One that reads each
/// element in its own place may still use positions, extents or axes.
bool is_elementwise_under(const Node& node, const Shape& other);

/// Equal, as nearly as a constant of that type can be.
bool is_about(double value, double expected, DType dtype);

/// A value as a number times some factors, in whatever order it was multiplied out.
struct Factors {
  double coefficient = 1;
  std::vector<Value> values;  ///< Sorted.
};
Factors factors_of(Value value);

/// The x and the c of a sum x + c, where c is a number.
std::optional<std::pair<Value, double>> as_shifted(Value value);

}  // namespace fusewright
