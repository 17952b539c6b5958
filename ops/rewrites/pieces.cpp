#include <fusewright/ops/rewrites/pieces.h>

#include <algorithm>
#include <cmath>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

bool is_op(Value value, std::string_view op) {
  return value.node().op != nullptr && value.node().op->name == op;
}

Value unbroadcast(Value value) {
  while (is_op(value, "broadcast_to")) value = operand_of(value);
  return value;
}

std::optional<Array> constant_under(Value value) {
  while (value.node().only_reindexes() && value.node().operands.size() == 1) {
    value = operand_of(value);
  }
  return value.node().constant;
}

bool is_constant_below(Value value, double limit) {
  const std::optional<Array> array = constant_under(value);
  for (int64_t i = 0; array && i < array->size(); ++i) {
    if (!(std::abs(array->number(i)) < limit)) return false;
  }
  return array.has_value();
}

std::optional<double> number_in(Value value) {
  const std::optional<Array>& array = storage_of(unbroadcast(value)).node().constant;
  return array && array->size() == 1 ? std::optional(array->number(0)) : std::nullopt;
}

bool is_elementwise_under(const Node& node, const Shape& other) try {
  if (node.access.family != Family::elementwise || node.op->has_own_schedule()) return false;
  Trace trace;
  std::vector<Expr> elements;
  elements.reserve(node.operands.size());
  for (const Value& operand : node.operands)
    elements.emplace_back(Halide::Param<>(halide_type(operand.dtype())));
  const auto value_under = [&](const Shape& shape, const Halide::Var& position) {
    std::vector<Tensor> operands;
    operands.reserve(elements.size());
    for (const Expr& element : elements)
      operands.push_back(compute("x", shape, [&](const Index&) { return element; }));
    return ir::expand(trace.run(node, operands)[0](Index(shape.size(), position)));
  };
  return ir::same_value(value_under(node.types[0].shape, Halide::Var("here")),
                        value_under(other, Halide::Var("there")), {});
} catch (const Error&) {
  return false;
}

bool is_about(double value, double expected, DType dtype) {
  const Array rounded({dtype == DType::f64 ? DType::f32 : dtype, {}}, {expected});
  const double slack =
      std::max(2 * std::abs(rounded.number(0) - expected), 1e-6 * std::abs(expected));
  return std::abs(value - expected) <= (dtype == DType::f64 ? 1e-15 * std::abs(expected) : slack);
}

Factors factors_of(Value value) {
  constexpr int max_steps = 16;
  Factors factors;
  std::vector<Value> open{value};
  for (int step = 0; !open.empty(); ++step) {
    const Value next = open.back();
    open.pop_back();
    const bool opens = step < max_steps;
    if (const std::optional<double> number = number_in(next)) {
      factors.coefficient *= *number;
    } else if (opens && is_op(next, "multiply")) {
      open = joined(open, next.node().operands);
    } else if (opens && is_op(next, "fixed_power")) {
      open.insert(open.end(), std::get<int64_t>(next.node().attrs.at("exponent")),
                  operand_of(next));
    } else if (opens && is_op(next, "divide") && number_in(operand_of(next, 1))) {
      factors.coefficient /= number_in(operand_of(next, 1)).value();
      open.push_back(operand_of(next));
    } else {
      factors.values.push_back(next);
    }
  }
  std::ranges::sort(factors.values);
  return factors;
}

std::optional<std::pair<Value, double>> as_shifted(Value value) {
  if (!is_op(value, "add")) return std::nullopt;
  for (const size_t side : {0, 1}) {
    if (const auto c = number_in(operand_of(value, side)))
      return {{operand_of(value, 1 - side), *c}};
  }
  return std::nullopt;
}

}  // namespace fusewright
