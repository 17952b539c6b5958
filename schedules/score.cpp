#include <fusewright/schedules/score.h>

#include <cmath>
#include <limits>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

const Cast* as_float_conversion(const Expr& value) {
  const auto* cast = value.as<Cast>();
  return cast && cast->type.is_float() && cast->value.type().is_float() ? cast : nullptr;
}

Expr without_conversions(Expr value) {
  while (const Cast* cast = as_float_conversion(value)) value = cast->value;
  return value;
}

std::optional<double> constant_of(const Expr& value) {
  const Cast* cast = as_float_conversion(value);
  if (cast == nullptr) return as_const_float(value);
  const std::optional<double> inner = constant_of(cast->value);
  return inner ? as_const_float(make_const(cast->type, *inner)) : std::nullopt;
}

/// What multiplying by `factor`, or else dividing by it, multiplies by, if that is a positive
/// number.
std::optional<double> positive_factor(const Expr& factor, bool divides) {
  const std::optional<double> value = constant_of(factor);
  if (!value || !std::isnormal(static_cast<float>(*value)) || *value < 0) return std::nullopt;
  return divides ? 1 / *value : *value;
}

/// `value` as something times a positive constant, if it is that.
std::optional<std::pair<Expr, double>> as_scaling(const Expr& value) {
  if (const auto* quotient = value.as<Div>()) {
    if (const auto factor = positive_factor(quotient->b, true)) return {{quotient->a, *factor}};
  } else if (const auto* product = value.as<Mul>()) {
    if (const auto factor = positive_factor(product->b, false)) return {{product->a, *factor}};
    if (const auto factor = positive_factor(product->a, false)) return {{product->b, *factor}};
  }
  return std::nullopt;
}

/// Drops the roundings to 16 bits of whatever depends on a variable.
class KeepWide : public IRGraphMutator {
 public:
  explicit KeepWide(std::string variable) : variable_(std::move(variable)) {}

  Expr widened(const Expr& value) {
    if (!expr_uses_var(value, variable_)) return cast(DType::f32, value);
    if (const Cast* conversion = as_float_conversion(value)) return widened(conversion->value);
    if (const auto* choice = value.as<Select>()) {
      return Halide::select(mutate(choice->condition), widened(choice->true_value),
                            widened(choice->false_value));
    }
    return cast(DType::f32, mutate(value));
  }

 private:
  using IRGraphMutator::visit;

  Expr visit(const Cast* conversion) override {
    const bool widens = conversion->type == Halide::Float(32) &&
                        conversion->value.type().is_float() &&
                        conversion->value.type().bits() == 16;
    return widens ? widened(conversion->value) : IRGraphMutator::visit(conversion);
  }

  std::string variable_;
};

}  // namespace

Logit split_logit(const Expr& logit, const Expr& product, double limit) {
  const std::string variable = ir::as_variable(product);
  const auto split = [&](const Expr& part) { return split_logit(part, product, limit); };
  const bool follows_product = expr_uses_var(logit, variable);
  if (const std::optional<double> value = constant_of(logit)) {
    const bool masked = *value <= limit;
    return {make_bool(masked), literal(DType::f32, masked ? 0 : *value)};
  }
  if (const Cast* conversion = as_float_conversion(logit)) {
    if (follows_product || conversion->value.type().bits() < logit.type().bits()) {
      return split(conversion->value);
    }
    if (const auto* choice = conversion->value.as<Select>()) {
      return split(Select::make(choice->condition, Cast::make(logit.type(), choice->true_value),
                                Cast::make(logit.type(), choice->false_value)));
    }
  }
  if (const auto* choice = logit.as<Select>();
      choice && !expr_uses_var(choice->condition, variable)) {
    const Expr& test = choice->condition;
    const Logit a = split(choice->true_value);
    const Logit b = split(choice->false_value);
    if (is_const_one(a.masked)) return {test || b.masked, b.score};
    if (is_const_one(b.masked)) return {!test || a.masked, a.score};
    return {(test && a.masked) || (!test && b.masked), Halide::select(test, a.score, b.score)};
  }
  if (const auto* sum = logit.as<Add>()) {
    const Logit a = split(sum->a);
    const Logit b = split(sum->b);
    return {a.masked || b.masked, is_const_zero(b.score)   ? a.score
                                  : is_const_zero(a.score) ? b.score
                                                           : a.score + b.score};
  }
  if (const auto scaling = as_scaling(logit)) {
    const Logit inner = split_logit(scaling->first, product, limit / scaling->second);
    return {inner.masked, inner.score * literal(DType::f32, scaling->second)};
  }
  const Expr score = KeepWide(variable).widened(logit);
  if (!ir::as_read(logit)) return {const_false(), score};
  const Expr bound = literal(DType::f32, limit);
  return {limit == minus_infinity ? score == bound : score <= bound, score};
}

std::optional<double> constant_scale(const Expr& score, const Expr& product) {
  if (graph_equal(score, product)) return 1;
  const auto scaling = as_scaling(score);
  const std::optional<double> inner =
      scaling ? constant_scale(scaling->first, product) : std::nullopt;
  if (!inner) return std::nullopt;
  return positive_factor(literal(DType::f32, *inner * scaling->second), false);
}

Scaled split_scale(const Expr& value) {
  const Expr inner = without_conversions(value);
  const auto is_uniform = [](const Expr& x) { return ir::variables_in(x).empty(); };
  const auto with_factor = [](const Expr& rest, const Expr& factor, bool divides) {
    const Scaled earlier = split_scale(rest);
    const std::optional<double> a = constant_of(earlier.scale);
    const std::optional<double> b = constant_of(factor);
    if (a && b) return Scaled{earlier.rest, literal(DType::f32, divides ? *a / *b : *a * *b)};
    const Expr wide = cast(DType::f32, factor);
    return Scaled{earlier.rest, divides ? earlier.scale / wide : earlier.scale * wide};
  };
  if (const auto* product = inner.as<Mul>()) {
    if (is_uniform(product->b)) return with_factor(product->a, product->b, false);
    if (is_uniform(product->a)) return with_factor(product->b, product->a, false);
  } else if (const auto* quotient = inner.as<Div>(); quotient && is_uniform(quotient->b)) {
    return with_factor(quotient->a, quotient->b, true);
  }
  return {cast(DType::f32, value), literal(DType::f32, 1)};
}

WeightUse use_of_weight(const Expr& value, const Expr& weight) {
  const auto is_weight = [&](const Expr& x) { return graph_equal(without_conversions(x), weight); };
  if (is_weight(value)) return WeightUse::converted;
  const Expr inner = without_conversions(value);
  const auto* choice = inner.as<Select>();
  if (choice == nullptr || constant_of(choice->true_value) != 0.0 ||
      !is_weight(choice->false_value)) {
    return WeightUse::other;
  }
  const auto* differs = choice->condition.as<NE>();
  const auto* call = choice->condition.as<Call>();
  const bool tests_nan = (differs && is_weight(differs->a) && is_weight(differs->b)) ||
                         (call && call->name.starts_with("is_nan") && is_weight(call->args[0]));
  return tests_nan ? WeightUse::nan_to_zero : WeightUse::other;
}

}  // namespace fusewright
