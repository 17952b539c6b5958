// Softmax and the norms as exporters write them out.
#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

/// The axes that `value` reduces with `op`, if it keeps them.
std::optional<Axes> reduced_axes(Value value, std::string_view op) {
  if (!is_op(value, op) || value.rank() != operand_of(value).rank()) return std::nullopt;
  const std::optional<Rows>& rows = value.node().access.rows;
  return rows ? std::optional(rows->axes) : std::nullopt;
}

/// The x of `value` = x - op(x), where op reduces `axes`.
std::optional<Value> less_its_own(Value value, std::string_view op, const Axes& axes) {
  if (!is_op(value, "subtract")) return std::nullopt;
  const Value statistic = unbroadcast(operand_of(value, 1));
  const bool own =
      reduced_axes(statistic, op) == axes && operand_of(statistic) == operand_of(value);
  return own ? std::optional(operand_of(value)) : std::nullopt;
}

/// The two sides of a / b, of a * reciprocal(b), and of a * (1 / b).
std::optional<std::pair<Value, Value>> as_quotient(Value value) {
  if (!is_float(value.dtype())) return std::nullopt;
  if (is_op(value, "divide")) return {{operand_of(value), unbroadcast(operand_of(value, 1))}};
  if (!is_op(value, "multiply")) return std::nullopt;
  for (const size_t side : {0, 1}) {
    const Value factor = unbroadcast(operand_of(value, side));
    if (is_op(factor, "reciprocal") ||
        (is_op(factor, "divide") && number_in(operand_of(factor)) == 1)) {
      return {{operand_of(value, 1 - side), factor.node().operands.back()}};
    }
  }
  return std::nullopt;
}

std::optional<Value> recognise_softmax(Match& match) {
  const auto quotient = as_quotient(match.root);
  if (!quotient) return std::nullopt;
  const auto [weights, total] = *quotient;
  const std::optional<Axes> axes = reduced_axes(total, "sum");
  if (!axes || axes->size() != 1 || operand_of(total) != weights || !is_op(weights, "exp")) {
    return std::nullopt;
  }
  const std::optional<Value> x = less_its_own(operand_of(weights), "amax", *axes);
  return x ? std::optional(softmax(match.keep(*x), axes->front())) : std::nullopt;
}

struct MatchedNorm {
  Value x;
  int axis;
  double epsilon;
  bool centered;
};

/// d / sqrt(mean(d²) + epsilon) over the last axes, where d is x or x less its mean.
std::optional<MatchedNorm> as_norm(Value value) {
  const auto quotient = as_quotient(value);
  if (!quotient || !is_op(quotient->second, "sqrt")) return std::nullopt;
  const Value d = quotient->first;
  const auto [variance, epsilon] =
      as_shifted(operand_of(quotient->second)).value_or(std::pair(operand_of(quotient->second), 0));
  const std::optional<Axes> axes = reduced_axes(variance, "mean");
  if (!axes || *axes != axis_range(axes->front(), d.rank())) return std::nullopt;
  const Value square = operand_of(variance);
  const bool is_square = is_op(square, "multiply")
                             ? square.node().operands == std::vector{d, d}
                             : is_op(square, "fixed_power") && operand_of(square) == d &&
                                   square.node().attrs.at("exponent") == Attr(int64_t{2});
  if (!is_square) return std::nullopt;
  const std::optional<Value> x = less_its_own(d, "mean", *axes);
  return MatchedNorm{x.value_or(d), axes->front(), epsilon, x.has_value()};
}

/// If `value` applies `op` to something and a broadcast parameter, steps to that something and
/// gives the parameter.
std::optional<Value> peel(Value& value, std::string_view op) {
  if (!is_op(value, op) || as_norm(value)) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const Value parameter = unbroadcast(operand_of(value, side));
    if (parameter.node().op == nullptr || constant_under(parameter)) {
      value = operand_of(value, 1 - side);
      return parameter;
    }
  }
  return std::nullopt;
}

std::optional<Value> recognise_norm(Match& match) {
  Value core = match.root;
  const std::optional<Value> bias = peel(core, "add");
  const std::optional<Value> scale = peel(core, "multiply");
  const std::optional<MatchedNorm> norm = as_norm(core);
  if (!norm || (bias && !norm->centered)) return std::nullopt;
  const Value x = match.keep(norm->x);
  std::vector<Value> operands{x, scale ? match.keep(*scale) : scalar_like(x, 1)};
  if (bias) operands.push_back(match.keep(*bias));
  return call(norm->centered ? "layer_norm" : "rms_norm", operands,
              {{"axis", norm->axis - x.rank()}, {"epsilon", norm->epsilon}});
}

const bool norm_rewrites = register_rewrite({"softmax", Rewrite::rounding, recognise_softmax}) &&
                           register_rewrite({"norm", Rewrite::rounding, recognise_norm});

}  // namespace
}  // namespace fusewright
