#include <fusewright/generators/kernel/peel_offsets.h>

#include <string>
#include <vector>

namespace fusewright {
namespace {

using namespace Halide::Internal;
using Halide::Expr;

/// An index, as a base of 64 bits and a constant. A base of zero is left undefined.
struct Peeled {
  Expr base;
  int32_t offset = 0;
};

class PeelOffsets : public IRMutator {
  using IRMutator::visit;

  /// An index with no constant to give up stays as it is.
  [[nodiscard]] Peeled peel(const Expr& index) const {
    if (Peeled parts = take_apart(index); parts.offset != 0) return parts;
    return {is_const_zero(index) ? Expr() : Halide::cast<int64_t>(index)};
  }

  /// The offset is 0 if it has none, or one that is too large for an instruction.
  [[nodiscard]] Peeled take_apart(const Expr& index) const {
    int32_t offset = 0;
    if (const auto* number = index.as<IntImm>())
      return __builtin_add_overflow(number->value, 0, &offset) ? Peeled{} : Peeled{{}, offset};
    if (const auto* variable = index.as<Variable>()) {
      const Peeled* known = lets_.find(variable->name);
      return known != nullptr ? *known : Peeled{};
    }
    if (const auto* cast = index.as<Cast>())
      return cast->value.type() == Halide::Int(32) ? take_apart(cast->value) : Peeled{};
    if (const auto* sum = index.as<Add>()) {
      const Peeled a = peel(sum->a);
      const Peeled b = peel(sum->b);
      if (__builtin_add_overflow(a.offset, b.offset, &offset)) return {};
      return {!a.base.defined() ? b.base : !b.base.defined() ? a.base : a.base + b.base, offset};
    }
    if (const auto* product = index.as<Mul>(); product != nullptr && is_const(product->b)) {
      const Peeled a = take_apart(product->a);
      const int64_t factor = as_const_int(product->b).value();
      if (!a.base.defined() || __builtin_mul_overflow(a.offset, factor, &offset)) return {};
      return {a.base * Expr(factor), offset};
    }
    return {};
  }

  [[nodiscard]] Expr rewritten(const Expr& index) const {
    if (const auto* ramp = index.as<Ramp>())
      return Ramp::make(rewritten(ramp->base), ramp->stride, ramp->lanes);
    if (index.type() != Halide::Int(64)) return index;
    const auto [base, offset] = take_apart(index);
    return offset != 0 && base.defined() ? Add::make(base, Expr(int64_t{offset})) : index;
  }

  template <typename Binding>
  auto bind(const Binding* let) {
    const Expr value = mutate(let->value);
    const bool is_index = value.type() == Halide::Int(32) || value.type() == Halide::Int(64);
    const Peeled parts = is_index && is_pure(value) ? take_apart(value) : Peeled{};
    const bool has_base = parts.offset != 0 && parts.base.defined();
    const std::string name = let->name + ".base_of_offset";
    const ScopedBinding<Peeled> binding(
        lets_, let->name,
        has_base ? Peeled{Variable::make(Halide::Int(64), name), parts.offset} : Peeled{});
    const auto whole = Binding::make(let->name, value, mutate(let->body));
    return has_base ? Binding::make(name, parts.base, whole) : whole;
  }
  Expr visit(const Let* let) override { return bind(let); }
  Stmt visit(const LetStmt* let) override { return bind(let); }

  Expr visit(const Load* load) override {
    return Load::make(load->type, load->name, rewritten(mutate(load->index)), load->image,
                      load->param, mutate(load->predicate), load->alignment);
  }

  Stmt visit(const Store* store) override {
    return Store::make(store->name, mutate(store->value), rewritten(mutate(store->index)),
                       store->param, mutate(store->predicate), store->alignment);
  }

  Expr visit(const Call* call) override {
    if (!call->is_intrinsic(Call::prefetch)) return IRMutator::visit(call);
    std::vector<Expr> arguments = call->args;
    arguments[1] = rewritten(mutate(arguments[1]));
    return Call::make(call->type, call->name, arguments, call->call_type);
  }

  Scope<Peeled> lets_;
};

}  // namespace

IRMutator* peel_offsets() { return new PeelOffsets; }

}  // namespace fusewright
