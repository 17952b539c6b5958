#include <fusewright/generators/kernel/loop_passes.h>

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/halide/loads.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

/// Whether an integer has the same value wherever it is computed. What reads memory may not.
bool is_index(const Expr& value) {
  return value.type().is_int_or_uint() && value.type().is_scalar() && is_pure(value) &&
         !reads_memory(value);
}

/// An index as a sum of products. The factors are positions in a list of expressions, sorted.
using Polynomial = std::map<std::vector<int>, int64_t>;

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [factors, coefficient] : b) {
    a[factors] += coefficient;
    if (a[factors] == 0) a.erase(factors);
  }
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial product;
  for (const auto& [first, x] : a) {
    for (const auto& [second, y] : b) {
      std::vector<int> factors;
      std::ranges::merge(first, second, std::back_inserter(factors));
      product = std::move(product) +
                Polynomial{{factors, static_cast<int64_t>(static_cast<uint64_t>(x) * y)}};
    }
  }
  return product;
}

Polynomial constant(int64_t value) { return value == 0 ? Polynomial{} : Polynomial{{{}, value}}; }

/// One index, with each x % d written as x - d * (x / d).
class Expansion {
 public:
  explicit Expansion(const Scope<Expr>& lets) : lets_(lets) {}

  /// The index, if that has made its divisions cancel.
  std::optional<Expr> recombined(const Expr& index) {
    Polynomial whole;
    // A remainder whose quotient does not cancel stays as it is, which may keep another from that.
    for (size_t kept = SIZE_MAX; kept != kept_.size();) {
      kept = kept_.size();
      quotients_.clear();
      budget_ = max_nodes;
      whole = expand(index);
      for (const auto& [factors, coefficient] : whole)
        std::ranges::set_intersection(factors, quotients_, std::inserter(kept_, kept_.end()));
      if (budget_ < 0 || std::ranges::includes(kept_, quotients_)) return std::nullopt;
    }
    Expr sum = make_zero(index.type());
    for (const auto& [factors, coefficient] : whole) {
      Expr term = make_const(index.type(), coefficient);
      for (const int factor : factors) term *= Halide::cast(index.type(), atoms_[factor]);
      sum += term;
    }
    return sum;
  }

 private:
  int atom(const Expr& value) {
    const auto found = std::ranges::find_if(atoms_, [&](const Expr& e) { return equal(e, value); });
    if (found != atoms_.end()) return static_cast<int>(found - atoms_.begin());
    atoms_.push_back(value);
    return static_cast<int>(atoms_.size()) - 1;
  }

  [[nodiscard]] Expr resolved(const Expr& value) const {
    const auto* variable = value.as<Variable>();
    const Expr* bound = variable != nullptr ? lets_.find(variable->name) : nullptr;
    return bound != nullptr ? resolved(*bound) : value;
  }

  /// (x / a) / b is x / (a b), as the simplifier writes it. The two must be one atom.
  int quotient(const Expr& dividend, const Expr& divisor) {
    const auto* inner = resolved(dividend).as<Div>();
    const std::optional<int64_t> a = inner != nullptr ? as_const_int(inner->b) : std::nullopt;
    const std::optional<int64_t> b = as_const_int(divisor);
    if (a > 0 && b > 0 && *a * *b <= INT32_MAX)
      return quotient(inner->a, static_cast<int>(*a * *b));
    return atom(Div::make(resolved(dividend), resolved(divisor)));
  }

  /// `unravel` divides by max(extent, 1). The quotient cancels only against a stride that has the
  /// extent as a factor, and where that is 0, nothing is read or written.
  [[nodiscard]] Expr extent_of(const Expr& divisor) const {
    const auto* guarded = resolved(divisor).as<Max>();
    return guarded != nullptr && is_const_one(guarded->b) ? guarded->a : divisor;
  }

  Polynomial expand(const Expr& given) {
    if (--budget_ < 0) return {};
    const Expr value = resolved(given);
    if (const auto number = as_const_int(value)) return constant(*number);
    if (const auto* let = value.as<Let>())
      return expand(substitute(let->name, let->value, let->body));
    if (const auto* e = value.as<Cast>();
        e != nullptr && e->type == Halide::Int(64) && e->value.type() == Halide::Int(32))
      return expand(e->value);
    if (const auto* e = value.as<Add>()) return expand(e->a) + expand(e->b);
    if (const auto* e = value.as<Sub>()) return expand(e->a) + expand(e->b) * constant(-1);
    if (const auto* e = value.as<Mul>()) return expand(e->a) * expand(e->b);
    if (value.type() != Halide::Int(32)) return {{{atom(given)}, 1}};
    if (const auto* e = value.as<Div>()) return {{{quotient(e->a, e->b)}, 1}};
    if (const auto* e = value.as<Mod>();
        e != nullptr && depth_ == 0 && !kept_.contains(quotient(e->a, e->b))) {
      // Remainders in the counter itself are of the outer loops, and stay.
      ++depth_;
      const Polynomial dividend = expand(e->a);
      const Polynomial divisor = expand(extent_of(e->b));
      --depth_;
      const int own = *quotients_.insert(quotient(e->a, e->b)).first;
      return dividend + divisor * Polynomial{{{own}, -1}};
    }
    return {{{atom(value)}, 1}};
  }

  static constexpr int max_nodes = 400;
  const Scope<Expr>& lets_;
  std::vector<Expr> atoms_;
  std::set<int> quotients_;  // that remainders were written with
  std::set<int> kept_;       // those of the remainders that stay
  int depth_ = 0;
  int budget_ = 0;
};

class RecombineIndices : public IRMutator {
  using IRMutator::visit;

  template <typename Binding>
  auto bind(const Binding* let) {
    const ScopedBinding<Expr> binding(is_index(let->value), lets_, let->name, let->value);
    return IRMutator::visit(let);
  }
  Expr visit(const Let* let) override { return bind(let); }
  Stmt visit(const LetStmt* let) override { return bind(let); }

  Expr recombined(const Expr& index) {
    if (const auto* ramp = index.as<Ramp>())
      return Ramp::make(recombined(ramp->base), ramp->stride, ramp->lanes);
    if (index.type().is_vector() || reads_memory(index)) return mutate(index);
    return Expansion(lets_).recombined(index).value_or(index);
  }

  Expr visit(const Call* call) override {
    if (!call->is_intrinsic(Call::prefetch)) return IRMutator::visit(call);
    std::vector<Expr> arguments = call->args;
    arguments[1] = recombined(arguments[1]);
    return Call::make(call->type, call->name, arguments, call->call_type);
  }
  Expr visit(const Load* load) override {
    return Load::make(load->type, load->name, recombined(load->index), load->image, load->param,
                      mutate(load->predicate), load->alignment);
  }
  Stmt visit(const Store* store) override {
    return Store::make(store->name, mutate(store->value), recombined(store->index), store->param,
                       mutate(store->predicate), store->alignment);
  }

  Scope<Expr> lets_;
};

class ForwardScalars : public IRMutator {
  using IRMutator::visit;

  static bool is_one_store(const Stmt& body) {
    const auto* let = body.as<LetStmt>();
    return let != nullptr ? is_one_store(let->body) : body.as<Store>() != nullptr;
  }

  Stmt visit(const Allocate* allocation) override {
    if (allocation->type == Halide::Int(32) && allocation->constant_allocation_size() == 1)
      scalars_.insert(allocation->name);
    Stmt mutated = IRMutator::visit(allocation);
    scalars_.erase(allocation->name);
    return mutated;
  }

  Stmt visit(const ProducerConsumer* node) override {
    if (node->is_producer && !is_one_store(node->body)) scalars_.erase(node->name);
    if (node->is_producer || !scalars_.contains(node->name)) return IRMutator::visit(node);
    const std::string value = unique_name('t');
    const ScopedBinding<Expr> binding(values_, node->name, Variable::make(Halide::Int(32), value));
    const Expr load = Load::make(Halide::Int(32), node->name, make_zero(Halide::Int(64)), {}, {},
                                 const_true(), {});
    const Stmt body = mutate(node->body);
    // A stage that nothing loads may have been freed already.
    return ProducerConsumer::make_consume(
        node->name, stmt_uses_var(body, value) ? LetStmt::make(value, load, body) : body);
  }

  Expr visit(const Load* load) override {
    const Expr* value = load->type.is_scalar() ? values_.find(load->name) : nullptr;
    return value != nullptr ? *value : IRMutator::visit(load);
  }

  Expr visit(const Call* call) override {
    return call->name == ir::address_of_call ? call : IRMutator::visit(call);
  }

  std::set<std::string> scalars_;
  Scope<Expr> values_;
};

class HoistDivisions : public IRMutator {
  using IRMutator::visit;

  /// What binds a variable, and the divisions that are to come right after it.
  struct Binder {
    std::string name;
    bool is_loop;
    Expr index;  ///< The value of a let, if that can be computed anywhere.
    std::vector<std::pair<std::string, Expr>> hoisted;
  };

  template <typename Let, typename Body>
  Body mutate_under(const std::string& name, const Expr& bound_to, const Body& original) {
    const bool is_loop = !bound_to.defined();
    binders_.push_back({name, is_loop, !is_loop && is_index(bound_to) ? bound_to : Expr(), {}});
    Body body = mutate(original);
    for (const auto& [bound, value] : reverse_view(binders_.back().hoisted))
      body = Let::make(bound, value, body);
    binders_.pop_back();
    return body;
  }

  Expr visit(const Let* let) override {
    const Expr value = mutate(let->value);
    return Let::make(let->name, value, mutate_under<Let>(let->name, let->value, let->body));
  }
  Stmt visit(const LetStmt* let) override {
    const Expr value = mutate(let->value);
    return LetStmt::make(let->name, value, mutate_under<LetStmt>(let->name, let->value, let->body));
  }
  Stmt visit(const For* loop) override {
    return For::make(loop->name, loop->min, loop->extent, loop->for_type, loop->partition_policy,
                     loop->device_api, mutate_under<LetStmt>(loop->name, Expr(), loop->body));
  }

  /// The division passes the lets that it uses by taking their values along.
  template <typename Operation>
  Expr hoisted(const Operation* operation) {
    Expr moved(operation);
    if (moved.type() != Halide::Int(32) || is_const(operation->b) || !is_index(moved))
      return IRMutator::visit(operation);
    Expr value;
    Binder* binder = nullptr;  // that which it comes right after
    bool has_left_a_loop = false;
    for (Binder& each : reverse_view(binders_)) {
      if (has_left_a_loop) std::tie(value, binder) = std::pair(moved, &each);
      if (!expr_uses_var(moved, each.name)) {
        has_left_a_loop |= each.is_loop;
      } else if (each.index.defined()) {
        moved = Let::make(each.name, each.index, moved);
        has_left_a_loop = false;
      } else {
        break;
      }
    }
    if (binder == nullptr) return IRMutator::visit(operation);
    auto known = std::ranges::find_if(binder->hoisted,
                                      [&](const auto& let) { return equal(let.second, value); });
    if (known == binder->hoisted.end())
      known = binder->hoisted.emplace(known, unique_name('t'), value);
    return Variable::make(value.type(), known->first);
  }

  Expr visit(const Div* quotient) override { return hoisted(quotient); }
  Expr visit(const Mod* rest) override { return hoisted(rest); }

  std::vector<Binder> binders_;
};

/// The statements under `condition`, if that guards each statement of `body`.
std::optional<Stmt> unguarded(const Stmt& body, Expr& condition) {
  if (const auto* block = body.as<Block>()) {
    const std::optional<Stmt> first = unguarded(block->first, condition);
    const std::optional<Stmt> rest = first ? unguarded(block->rest, condition) : std::nullopt;
    return rest ? std::optional(Block::make(*first, *rest)) : std::nullopt;
  }
  const auto* guard = body.as<IfThenElse>();
  if (guard == nullptr || guard->else_case.defined()) return std::nullopt;
  if (!condition.defined()) condition = guard->condition;
  return equal(condition, guard->condition) ? std::optional(guard->then_case) : std::nullopt;
}

class TrimGuardedLoops : public IRMutator {
  using IRMutator::visit;

  Stmt visit(const For* original) override {
    Stmt mutated = IRMutator::visit(original);
    const auto* loop = mutated.as<For>();
    Expr condition;
    const std::optional<Stmt> body = unguarded(loop->body, condition);
    const auto* test = body ? condition.as<LT>() : nullptr;
    const Expr counter = Halide::cast<uint32_t>(Variable::make(Halide::Int(32), loop->name));
    if (test == nullptr || !is_const_zero(loop->min) || !equal(test->a, counter) ||
        !is_index(test->b) || expr_uses_var(test->b, loop->name)) {
      return mutated;
    }
    const Expr extent =
        Halide::min(loop->extent, Halide::cast<int32_t>(Halide::min(test->b, INT32_MAX)));
    return For::make(loop->name, loop->min, extent, loop->for_type, loop->partition_policy,
                     loop->device_api, *body);
  }
};

class UnswitchLoops : public IRMutator {
  using IRMutator::visit;

  /// Only a fixed element is loaded, since the loop may have no iteration that would vouch for
  /// another.
  static bool is_invariant(const Expr& condition, const For& loop) {
    struct Accesses : IRVisitor {
      using IRVisitor::visit;
      void visit(const Load* load) override {
        loaded.insert(load->name);
        is_fixed &= is_const(load->index) && !load->param.defined();
      }
      void visit(const Store* store) override { stored.insert(store->name); }
      void visit(const Call* call) override {
        is_fixed &= call->is_intrinsic();
        IRVisitor::visit(call);
      }
      std::set<std::string> loaded, stored;
      bool is_fixed = true;
    } test, body;
    condition.accept(&test);
    loop.body.accept(&body);
    const auto is_stored = [&](const std::string& name) { return body.stored.contains(name); };
    return test.is_fixed && !expr_uses_var(condition, loop.name) &&
           std::ranges::none_of(test.loaded, is_stored);
  }

  static Stmt unswitched(const Stmt& statement) {
    const For& loop = *statement.as<For>();
    Expr condition;
    const std::optional<Stmt> body = unguarded(loop.body, condition);
    if (!body || !is_invariant(condition, loop)) return statement;
    return IfThenElse::make(condition,
                            unswitched(For::make(loop.name, loop.min, loop.extent, loop.for_type,
                                                 loop.partition_policy, loop.device_api, *body)));
  }

  Stmt visit(const For* loop) override { return unswitched(IRMutator::visit(loop)); }
};

}  // namespace

IRMutator* forward_scalars() { return new ForwardScalars; }
IRMutator* unswitch_loops() { return new UnswitchLoops; }
IRMutator* recombine_indices() { return new RecombineIndices; }
IRMutator* hoist_divisions() { return new HoistDivisions; }
IRMutator* trim_guarded_loops() { return new TrimGuardedLoops; }

}  // namespace fusewright
