// Activations as exporters write them out. GELU is x / 2 times one plus an erf, or plus a tanh.
// Mish is x times the tanh of a softplus.
#include <numbers>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

constexpr double cubic = 0.044715;
constexpr double tanh_scale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// Whether `value` is `coefficient` times `factors`.
bool is_product(Value value, double coefficient, const std::vector<Value>& factors) {
  const Factors found = factors_of(value);
  return found.values == factors && is_about(found.coefficient, coefficient, value.dtype());
}

/// Either x + c x³, or x (1 + c x²), scaled.
bool is_tanh_argument(Value argument, Value x) {
  auto [coefficient, factors] = factors_of(argument);
  if (!is_about(coefficient, tanh_scale, x.dtype())) return false;
  if (std::erase(factors, x) == 1 && factors.size() == 1) {
    const auto sum = as_shifted(factors[0]);
    return sum && sum->second == 1 && is_product(sum->first, cubic, {x, x});
  }
  if (factors_of(argument).values.size() != 1 || factors.empty() || !is_op(factors[0], "add")) {
    return false;
  }
  std::vector<Value> terms = factors[0].node().operands;
  return std::erase(terms, x) == 1 && is_product(terms[0], cubic, {x, x, x});
}

std::optional<Value> recognise_gelu(Match& match) {
  if (!is_float(match.root.dtype())) return std::nullopt;
  const auto [coefficient, factors] = factors_of(match.root);
  if (coefficient != 0.5 || factors.size() != 2) return std::nullopt;
  const Value x = factors[0];  // the other depends on it, and so comes later
  const auto sum = as_shifted(factors[1]);
  if (!sum || sum->second != 1) return std::nullopt;
  const Value curve = sum->first;
  if (is_op(curve, "erf") && is_product(operand_of(curve), 1 / std::numbers::sqrt2, {x})) {
    return gelu(match.keep(x));
  }
  if (is_op(curve, "tanh") && is_tanh_argument(operand_of(curve), x)) {
    return gelu_tanh(match.keep(x));
  }
  return std::nullopt;
}

std::optional<Value> recognise_mish(Match& match) {
  if (!is_op(match.root, "multiply")) return std::nullopt;
  const auto [coefficient, factors] = factors_of(match.root);
  if (coefficient != 1 || factors.size() != 2 || !is_op(factors[1], "tanh")) return std::nullopt;
  const Value soft = operand_of(factors[1]);
  if (!is_op(soft, "softplus") || operand_of(soft) != factors[0]) return std::nullopt;
  return call("mish", {match.keep(factors[0])});
}

const bool activation_rewrites = register_rewrite({"GELU", Rewrite::rounding, recognise_gelu}) &&
                                 register_rewrite({"Mish", Rewrite::rounding, recognise_mish});

}  // namespace
}  // namespace fusewright
