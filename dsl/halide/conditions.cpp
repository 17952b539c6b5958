#include <fusewright/dsl/halide/conditions.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>

namespace fusewright::ir {
namespace {

using namespace Halide::Internal;

/// When the value of `read` reaches that of an expression. Undefined stands for never.
class Liveness {
 public:
  explicit Liveness(Expr read) : read_(std::move(read)) {}

  Expr in(const Expr& value) {
    if (value.same_as(read_)) return const_true();
    if (const auto known = memo_.find(value); known != memo_.end()) return known->second;
    const std::vector<Expr> children = children_of(value);
    const auto* choice = value.as<Select>();
    Expr any;
    for (size_t i = 0; i < children.size(); ++i) {
      Expr live = in(children[i]);
      if (!live.defined()) continue;
      if (choice != nullptr && i > 0) live = live && (i == 1 ? children[0] : !children[0]);
      any = any.defined() && !any.same_as(live) ? any || live : live;
    }
    return memo_[value] = any;
  }

 private:
  Expr read_;
  std::map<Expr, Expr, Halide::ExprCompare> memo_;
};

/// Puts a variable in the place of each read and each float that does not change over the ranges,
/// so that Halide's interval analysis takes it for one unknown number.
class HideInvariants : public IRGraphMutator {
 public:
  explicit HideInvariants(const std::map<std::string, Span>& ranges) : ranges_(ranges) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& value) override {
    const auto is_float = [](const Expr& child) { return child.type().is_float(); };
    if (!as_read(value) && std::ranges::none_of(children_of(value), is_float))
      return IRGraphMutator::mutate(value);
    const auto changes = [&](const std::string& name) { return ranges_.contains(name); };
    has_unknowns |= std::ranges::any_of(variables_in(value), changes);
    const std::string name = fmt::format("invariant{}", hidden.size());
    hidden[name] = value;
    return Variable::make(value.type(), name);
  }

  std::map<std::string, Expr> hidden;
  bool has_unknowns = false;

 private:
  const std::map<std::string, Span>& ranges_;
};

struct Unclamp : IRGraphMutator {
  using IRGraphMutator::visit;
  Expr visit(const Min* op) override { return is_const(op->b) ? mutate(op->a) : op; }
  Expr visit(const Max* op) override { return is_const(op->b) ? mutate(op->a) : op; }
};

Scope<Interval> scope_of(const std::map<std::string, Span>& ranges) {
  Scope<Interval> scope;
  for (const auto& [name, range] : ranges)
    scope.push(name, {range.first, simplify(range.last - 1)});
  return scope;
}

}  // namespace

Expr when_needed(const Expr& part, const Expr& value) {
  const Expr condition = Liveness(part).in(value);
  return condition.defined() ? condition : const_false();
}

Expr when_filled(const Expr& value) {
  const auto* choice = value.as<Select>();
  const bool is_padded = choice != nullptr && reads_in(choice->condition).empty() &&
                         variables_in(choice->false_value).empty();
  return is_padded ? !choice->condition : const_false();
}

Expr holds_throughout(const Expr& condition, const std::map<std::string, Span>& ranges) {
  const auto always = [&](const Expr& part) { return holds_throughout(part, ranges); };
  if (const auto* both = condition.as<And>()) return always(both->a) && always(both->b);
  if (const auto* either = condition.as<Or>()) return always(either->a) || always(either->b);
  if (const auto* opposite = condition.as<Not>()) {
    if (const auto* both = opposite->a.as<And>()) return always(!both->a || !both->b);
    if (const auto* either = opposite->a.as<Or>()) return always(!either->a && !either->b);
    if (const auto* again = opposite->a.as<Not>()) return always(again->a);
  }
  HideInvariants invariants(ranges);
  const Expr plain = invariants.mutate(condition);
  if (invariants.has_unknowns) return const_false();

  const Expr simple = simplify(common_subexpression_elimination(plain));
  return expand(Halide::Internal::substitute(
      invariants.hidden, simplify(and_condition_over_domain(simple, scope_of(ranges)))));
}

Expr simplified_within(const Expr& value, const std::map<std::string, Span>& ranges) {
  // What `let`s hide from the first round is in plain sight in the second.
  const auto round = [&](const Expr& each) {
    return expand(simplify(common_subexpression_elimination(each), true, scope_of(ranges)));
  };
  return round(round(value));
}

Expr unclamped(const Expr& coordinate) { return Unclamp().mutate(simplified(coordinate)); }

std::optional<std::pair<int64_t, int64_t>> bounds_within(
    const Expr& coordinate, const std::map<std::string, Span>& ranges) {
  const Interval bounds = find_constant_bounds(coordinate, scope_of(ranges));
  if (!bounds.is_bounded()) return std::nullopt;
  return std::pair(as_integer(bounds.min).value(), as_integer(bounds.max).value());
}

bool is_never(const Expr& condition) {
  if (const auto* both = condition.as<And>()) return is_never(both->a) || is_never(both->b);
  if (const auto* either = condition.as<Or>()) return is_never(either->a) && is_never(either->b);
  return is_const_zero(condition);
}

}  // namespace fusewright::ir
