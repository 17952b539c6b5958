#include <fusewright/dsl/halide/legalize.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;
using Halide::reinterpret;

/// Applies `use` to a variable that holds `value`, so that `use` sees nothing of it.
Expr through_variable(const Expr& value, const std::function<Expr(const Expr&)>& use) {
  const std::string name = unique_name('t');
  return Let::make(name, value, use(Variable::make(value.type(), name)));
}

// The conversions of Halide's `EmulateFloat16Math` lose NaN. These round to even, on the bits of an
// f32.

Expr round_to_bf16(const Expr& x) {
  const Expr bits = reinterpret<uint32_t>(x);
  const Expr rounded =
      select((bits & 0x7fffffff) > 0x7f800000, bits | 0x400000, bits + 0x7fff + ((bits >> 16) & 1));
  return reinterpret(Halide::BFloat(16), Halide::cast<uint16_t>(rounded >> 16));
}

Expr round_to_f16(const Expr& x) {
  const Expr bits = reinterpret<uint32_t>(x);
  const Expr magnitude = bits & 0x7fffffff;
  // The last place of 0.5 in f32 is that of the f16 subnormals, so adding it rounds to them.
  const Expr subnormal =
      reinterpret<uint32_t>(strict_float(reinterpret<float>(magnitude) + 0.5F)) - (126 << 23);
  const Expr normal = (magnitude - (112 << 23) + 0xfff + ((magnitude >> 13) & 1)) >> 13;
  const Expr rounded =
      select(magnitude > 0x7f800000, 0x7e00, magnitude < 113 << 23, subnormal, min(normal, 0x7c00));
  return reinterpret(Halide::Float(16), Halide::cast<uint16_t>(rounded | ((bits >> 16) & 0x8000)));
}

/// LLVM leaves the result undefined if it does not fit. This is what x86's instructions give, and
/// so NumPy: the lowest number of 32 or 64 bits, wrapped round to a narrower type.
Expr truncate_to(const Halide::Type& type, const Expr& x) {
  const bool is_wide = type.bits() == 64 || type == Halide::UInt(32);
  const Halide::Type whole = Halide::Int(is_wide ? 64 : 32);
  const Expr limit = make_const(x.type(), is_wide ? 0x1p63 : 0x1p31);
  const Expr lowest = make_const(x.type(), is_wide ? -0x1p63 : -0x1p31);
  const Expr fits = strict_float(x > lowest && x < limit);
  Expr result = Halide::cast(type, select(fits, Halide::cast(whole, x), whole.min()));
  if (type != Halide::UInt(64)) return result;
  const Expr is_high = strict_float(x >= limit && x < make_const(x.type(), 0x1p64));
  return select(is_high, Halide::cast(type, x), result);
}

class FollowIeee : public IRMutator {
 public:
  explicit FollowIeee(const Processor& processor) : processor_(processor) {}

  using IRMutator::mutate;

  Expr mutate(const Expr& original) override {
    if (const Call* call = original.as<Call>(); call != nullptr && call->name == mul_add_marker) {
      if (processor_.gpu) return IRMutator::mutate(original);
      // With no instruction to fuse them, LLVM would regroup a sum in some tiles and not in others.
      if (processor_.isa == Isa::baseline)
        return mutate(Add::make(Mul::make(call->args[0], call->args[1]), call->args[2]));
      return factor(call->args[0]) * factor(call->args[1]) + mutate(call->args[2]);
    }
    if (const Expr other = in_vectors(original); other.defined()) return other;
    if (const Expr other = with_short_chain(original); other.defined()) return mutate(other);
    Expr node = IRMutator::mutate(original);
    // The operands are strict by now, or deliberately not, so hide them from `strict_float`.
    const auto strict = [&]<typename T>(const T* binary) {
      if (binary == nullptr || !binary->a.type().is_float()) return false;
      node = through_variable(binary->a, [&](const Expr& a) {
        return through_variable(binary->b,
                                [&](const Expr& b) { return strict_float(T::make(a, b)); });
      });
      return true;
    };
    const auto any_of = [&]<typename... T>() { (strict(node.as<T>()) || ...); };
    any_of.operator()<Add, Sub, Mul, Div, Min, Max, LT, LE, GT, GE, EQ, NE>();
    return node;
  }

 private:
  using IRMutator::visit;

  /// A call of the C library in a form that vectorizes, if it has one.
  Expr in_vectors(const Expr& value) {
    const Call* call = value.as<Call>();
    if (call == nullptr || processor_.gpu || processor_.isa < Isa::avx2 ||
        (call->name != "sinf" && call->name != "cosf" && call->name != "atanf")) {
      return {};
    }
    return through_variable(mutate(call->args[0]), [&](const Expr& x) {
      const auto legal = [&](const Expr& e) { return mutate(common_subexpression_elimination(e)); };
      if (call->name == "atanf") return legal(math::vector_atan(x));
      return select(mutate(Halide::abs(x) < math::vector_sin_limit),
                    legal(math::vector_sin(x, call->name == "cosf")),
                    Call::make(call->type, call->name, {x}, call->call_type));
    });
  }

  /// The chain that a factor goes into ends in `may_be_nan`, so its conversion needs none.
  Expr factor(const Expr& value) {
    const auto* cast = value.as<Cast>();
    const bool widens = cast != nullptr && cast->type == Halide::Float(32) &&
                        cast->value.type() == Halide::Float(16);
    return widens ? Halide::cast(cast->type, mutate(cast->value)) : mutate(value);
  }

  /// LLVM merges the two selects of `maximum` or `minimum` into a slow chain of comparisons.
  /// Setting the bits of a NaN leaves it the CPU's own instruction.
  [[nodiscard]] Expr with_short_chain(const Expr& value) const {
    const auto* outer = value.as<Select>();
    if (processor_.gpu || outer == nullptr || value.type() != Halide::Float(32)) return {};
    const auto* is_number = outer->condition.as<EQ>();
    const Expr& a = outer->false_value;
    if (is_number == nullptr || outer->true_value.as<Select>() == nullptr ||
        !graph_equal(is_number->a, a) || !graph_equal(is_number->b, a)) {
      return {};
    }
    return reinterpret<float>(reinterpret<int32_t>(outer->true_value) |
                              select(outer->condition, 0, 0x7fc00000));
  }

  // `strict_float` does not reach functions such as `floor`, whose results LLVM takes to be finite.
  // And Halide's `abs` negates in the signed type, where the lowest number overflows.
  Expr visit(const Call* call) override {
    const bool is_abs = call->is_intrinsic(Call::abs);
    const bool is_function = is_abs || call->is_extern() || call->is_intrinsic(Call::round);
    if (is_function && call->type.is_float() && !processor_.gpu)
      return may_be_nan(IRMutator::visit(call));
    if (!is_abs || !call->args[0].type().is_int()) return IRMutator::visit(call);
    return through_variable(mutate(call->args[0]), [&](const Expr& x) {
      const Expr bits = Halide::cast(call->type, x);
      return select(x < 0, 0 - bits, bits);
    });
  }

  // Halide refuses to divide by a constant zero, as the mean of nothing does.
  Expr visit(const Div* quotient) override {
    if (!quotient->type.is_float() || !is_const_zero(simplify(quotient->b))) {
      return IRMutator::visit(quotient);
    }
    return mutate(quotient->a) *
           make_const(quotient->type, std::numeric_limits<double>::infinity());
  }

  // Halide marks conversions between floats as free of NaN and infinity even under `strict_float`.
  // They are done by the instruction and then hidden, or where there is none, with integers.
  Expr visit(const Cast* cast) override {
    const bool truncates =
        cast->value.type().is_float() && cast->type.is_int_or_uint() && !cast->type.is_bool();
    if (truncates) {
      return through_variable(mutate(widen(cast->value)),
                              [&](const Expr& x) { return truncate_to(cast->type, x); });
    }
    if (processor_.gpu) return IRMutator::visit(cast);
    const Halide::Type f32 = Halide::Float(32);
    Expr value = mutate(cast->value);
    if (value.type().is_bfloat()) value = through_variable(value, bfloat16_to_float32);
    if (value.type() == Halide::Float(16)) {
      value = processor_.isa >= Isa::avx2 ? may_be_nan(Halide::cast(f32, value))
                                          : through_variable(value, float16_to_float32);
    }
    const auto to = [&](const Halide::Type& type) {
      const Expr converted = Halide::cast(type, value);
      return value.type().is_float() && value.type() != type ? may_be_nan(converted) : converted;
    };
    if (!cast->type.is_float() || cast->type.bits() != 16) return to(cast->type);
    if (!cast->type.is_bfloat() && processor_.isa >= Isa::avx2)
      return may_be_nan(Halide::cast(cast->type, may_be_nan(to(f32))));
    return through_variable(to(f32), cast->type.is_bfloat() ? round_to_bf16 : round_to_f16);
  }

  const Processor& processor_;
};

class RenameLets : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Let* let) override {
    const Expr value = mutate(let->value);
    const std::string name = names_[let->name] = fmt::format("shared{}", count_++);
    return Let::make(name, value, mutate(let->body));
  }

  Expr visit(const Variable* variable) override {
    const auto renamed = names_.find(variable->name);
    return renamed == names_.end() ? variable : Variable::make(variable->type, renamed->second);
  }

  std::map<std::string, std::string> names_;
  int count_ = 0;
};

/// `split_tuples` stores the fields of a tuple one after another, unless it sees that one is
/// computed from another; and it does not look inside calls, which all strict arithmetic is. A read
/// that is used twice becomes a `let`, where it does look.
void expose_own_reads(Definition& update, const std::string& name) {
  for (int field = 0; field < std::ssize(update.values()); ++field) {
    Expr& value = update.values()[field];
    Expr all = substitute_in_all_lets(value);
    const auto expose = [&](const auto& self, const Expr& part, auto& seen) -> void {
      if (!seen.insert(part).second) return;
      const Call* call = part.as<Call>();
      if (call != nullptr && call->name == name && call->value_index != field)
        all = Call::make(all.type(), Call::return_second, {part, all}, Call::PureIntrinsic);
      for (const Expr& child : ir::children_of(part)) self(self, child, seen);
    };
    std::set<Expr, Halide::ExprCompare> seen;
    expose(expose, Expr(all), seen);
    value = common_subexpression_elimination(all);
  }
}

/// `trim_no_ops` solves for the iterations in which an update changes nothing, and takes the value
/// before the loop for the value throughout: `f = min(f, r)` becomes `f = r`. It cannot solve a
/// comparison of unsigned numbers with their top bits flipped, which LLVM turns back.
class HideComparisonsWithCounter : public IRGraphMutator {
 public:
  explicit HideComparisonsWithCounter(std::string func) : func_(std::move(func)) {}

  using IRGraphMutator::mutate;

  Expr mutate(const Expr& original) override {
    if (is_read(original)) return original;
    Expr node = IRGraphMutator::mutate(original);
    const auto hide = [&]<typename T>(const T* binary) {
      if (binary == nullptr || binary->a.type() != Halide::Int(32)) return false;
      const Uses uses = uses_of(original);
      if (!uses.own_value || !uses.counter) return false;
      const Expr top = make_const(Halide::UInt(32), 0x80000000U);
      node =
          T::make(Halide::cast<uint32_t>(binary->a) ^ top, Halide::cast<uint32_t>(binary->b) ^ top);
      if (!node.type().is_bool()) node = Halide::cast<int32_t>(node ^ top);
      return true;
    };
    const auto any_of = [&]<typename... T>() { (hide(node.as<T>()) || ...); };
    any_of.operator()<Min, Max, LT, LE, GT, GE>();
    return node;
  }

 private:
  struct Uses {
    bool own_value = false, counter = false;
  };

  static bool is_read(const Expr& value) {
    const Call* call = value.as<Call>();
    return call != nullptr && (call->call_type == Call::Halide || call->call_type == Call::Image);
  }

  Uses uses_of(const Expr& value) {
    // Any other Func may be inlined, and be nothing but its index.
    if (is_read(value) && value.as<Call>()->name == func_) return {.own_value = true};
    if (const auto* variable = value.as<Variable>())
      return {.counter = variable->reduction_domain.defined()};
    if (const auto known = uses_.find(value); known != uses_.end()) return known->second;
    Uses all;
    for (const Expr& child : ir::children_of(value)) {
      const Uses uses = uses_of(child);
      all = {all.own_value || uses.own_value, all.counter || uses.counter};
    }
    return uses_[value] = all;
  }

  std::string func_;
  std::map<Expr, Uses, Halide::ExprCompare> uses_;
};

/// A directive such as `vectorize(x, 8)` names its new loop from a count of the whole process, so
/// the same kernel would have another key in the cache each time. This numbers those loops afresh,
/// unless another directive refers to them.
class RenameLoops {
 public:
  explicit RenameLoops(const std::vector<Halide::Func>& funcs) {
    for (const Halide::Func& func : funcs) {
      const Function function = func.function();
      const FuncSchedule& own = function.schedule();
      for (const auto& level : {own.compute_level(), own.store_level(), own.hoist_storage_level()})
        in_use_.insert(level.var_name());
      if (function.has_extern_definition()) continue;
      for (const Definition& each :
           joined(std::vector{function.definition()}, function.updates())) {
        in_use_.insert(each.schedule().fuse_level().level.var_name());
        for (const PrefetchDirective& prefetch : each.schedule().prefetches())
          in_use_.insert({prefetch.at, prefetch.from});
      }
    }
  }

  void operator()(StageSchedule& schedule) const {
    for (int count = 0; Split& split : schedule.splits()) {
      const std::string name = split.inner.substr(split.inner.rfind('.') + 1);
      const bool is_anonymous = name.size() > 1 && (name[0] == 'v' || name[0] == 'r') &&
                                name.find_first_not_of("0123456789", 1) == std::string::npos;
      if (split.split_type != Split::SplitVar || !is_anonymous || in_use_.contains(name)) continue;
      const auto loop =
          std::ranges::find(schedule.dims(), split.inner, &Halide::Internal::Dim::var);
      if (loop != schedule.dims().end())
        loop->var = split.inner = fmt::format("{}.inner{}", split.old_var, count++);
    }
  }

 private:
  std::set<std::string> in_use_;
};

void legalize(Definition& definition, const Processor& processor, RenameLets& rename) {
  for (std::vector<Expr>* list : {&definition.args(), &definition.values()}) {
    for (Expr& value : *list) {
      value = rename.mutate(common_subexpression_elimination(FollowIeee(processor).mutate(value)));
    }
  }
  for (Specialization& special : definition.specializations()) {
    legalize(special.definition, processor, rename);
  }
}

}  // namespace

void legalize(const Halide::Func& output, const Processor& processor, bool scheduled) {
  RenameLets rename;
  const std::vector<Halide::Func> funcs = ir::reachable(output);
  const RenameLoops rename_loops(funcs);
  for (Halide::Func func : funcs) {
    Function function = func.function();
    if (function.has_extern_definition()) continue;
    if (scheduled && func.has_update_definition() && !ir::is_placed(func)) {
      func.compute_root();
    }
    legalize(function.definition(), processor, rename);
    rename_loops(function.definition().schedule());
    for (int i = 0; i < func.num_update_definitions(); ++i) {
      for (Expr& value : function.update(i).values()) {
        value = common_subexpression_elimination(
            HideComparisonsWithCounter(func.name()).mutate(substitute_in_all_lets(value)));
      }
      if (func.outputs() > 1) expose_own_reads(function.update(i), func.name());
      legalize(function.update(i), processor, rename);
      rename_loops(function.update(i).schedule());
    }
  }
}

}  // namespace fusewright
