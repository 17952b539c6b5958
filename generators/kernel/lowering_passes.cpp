#include <fusewright/generators/kernel/lowering_passes.h>

#include <cstdlib>
#include <functional>
#include <ranges>
#include <utility>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/generators/kernel/invariant_calls.h>
#include <fusewright/generators/kernel/loop_passes.h>
#include <fusewright/generators/kernel/peel_offsets.h>
#include <fusewright/generators/kernel/vector_passes.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

/// Replaces each read of a buffer's shape by the constraint on it. Constraints
/// alone do not do that: Halide learns that the two are equal, and then uses either.
class UseConstrainedShapes : public IRMutator {
 public:
  /// The outputs of a tuple take their mins and extents from `first_output`.
  explicit UseConstrainedShapes(Halide::Parameter first_output)
      : first_output_(std::move(first_output)) {}

 private:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name == Call::buffer_get_min) return 0;
    const bool stride = call->name == Call::buffer_get_stride;
    if (!stride && call->name != Call::buffer_get_extent) return IRMutator::visit(call);
    const Halide::Parameter buffer = call->args[0].as<Variable>()->param;
    const int d = static_cast<int>(as_const_int(call->args[1]).value());
    if (stride) return buffer.stride_constraint(d);
    return (buffer.extent_constraint(d).defined() ? buffer : first_output_).extent_constraint(d);
  }

  Halide::Parameter first_output_;
};

/// The address of element `index` of an array of `type` at `base`, as a number.
Expr address_in(const Expr& base, const Expr& index, const Halide::Type& type) {
  return Halide::reinterpret<uint64_t>(base) +
         Halide::cast<uint64_t>(Halide::cast<int64_t>(index) * type.bytes());
}

/// Carries out `ir::address_of`.
class TakeAddresses : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name != ir::address_of_call) return IRMutator::visit(call);
    const auto* load = call->args[0].as<Load>();
    ensure(load != nullptr, "only what is in memory has an address");
    return address_in(Variable::make(Halide::Handle(), load->name, load->param), load->index,
                      load->type);
  }
};

/// Carries out `ir::after_storing`.
class StoreFirst : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name != ir::after_storing_call) return IRMutator::visit(call);
    const auto* load = call->args[0].as<Load>();
    ensure(load != nullptr, "only what is in memory can be stored to");
    const Expr index = simplify(load->index + call->args[2]);
    stores_.push_back(Store::make(load->name, call->args[1], index, load->param, load->predicate,
                                  load->alignment));
    return load;
  }

  Expr visit(const Let* let) override {
    const Expr value = mutate(let->value);
    const size_t first = stores_.size();
    const Expr body = mutate(let->body);
    for (Stmt& store : stores_ | std::views::drop(first))
      store = LetStmt::make(let->name, value, store);
    return Let::make(let->name, value, body);
  }

  Stmt visit(const Store* store) override {
    ensure(stores_.empty(), "only the value of an update can store");
    const Stmt own = IRMutator::visit(store);
    stores_.push_back(own);
    return Block::make(std::exchange(stores_, {}));
  }

  std::vector<Stmt> stores_;
};

/// Carries out `ir::shuffle_in_groups`.
class ShuffleInGroups : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name != ir::shuffle_call) return IRMutator::visit(call);
    const int64_t source = as_const_int(call->args[1]).value();
    const int64_t width = as_const_int(call->args[2]).value();
    ensure(call->type.lanes() % width == 0, "a shuffle needs whole groups of lanes");
    std::vector<int> lanes(call->type.lanes());
    for (int lane = 0; lane < std::ssize(lanes); ++lane)
      lanes[lane] = static_cast<int>(lane / width * width + source);
    return Shuffle::make({mutate(call->args[0])}, lanes);
  }
};

/// Halide's prefetches are `prefetchnta`, whose line is lost unless it is read
/// before it leaves the first cache. It has declared LLVM's intrinsic, so a call by name finds
/// that.
class KeepPrefetchedLines : public IRMutator {
 public:
  explicit KeepPrefetchedLines(const Halide::Func& output) : results_(output.output_buffers()) {}

 private:
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name == ir::result_address_call) {
      const Halide::Parameter result = results_.at(as_const_int(call->args[0]).value()).parameter();
      return Variable::make(Halide::Handle(), result.name(), result);
    }
    if (!call->is_intrinsic(Call::prefetch)) return IRMutator::visit(call);
    constexpr int for_reading = 0;
    constexpr int into_all_caches = 3;
    constexpr int of_data = 1;
    const Expr address = Halide::reinterpret(
        Halide::Handle(), address_in(mutate(call->args[0]), call->args[1], call->type));
    const Expr hint = Call::make(Halide::Int(32), "llvm.prefetch.p0",
                                 {address, for_reading, into_all_caches, of_data}, Call::Extern);
    return Call::make(call->type, Call::return_second, {hint, make_zero(call->type)},
                      Call::Intrinsic);
  }

  std::vector<Halide::OutputImageParam> results_;
};

/// Carries out `ir::opaque`.
class UnwrapOpaque : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    return call->name == ir::opaque_call ? mutate(call->args[0]) : IRMutator::visit(call);
  }
};

/// Hides from LLVM's loop analysis each division by a size, behind a choice that
/// changes nothing. LLVM will not hoist an address that depends on one out of an inner loop.
class HideDivisions : public IRMutator {
  using IRMutator::visit;

  template <typename Operation>
  Expr hidden(const Operation* operation, bool is_remainder) {
    Expr result = IRMutator::visit(operation);
    if (operation->type != Halide::Int(32) || is_const(operation->b)) return result;
    const auto* mutated = result.as<Operation>();
    return Halide::select(mutated->a >= 0 && mutated->a < mutated->b, is_remainder ? mutated->a : 0,
                          result);
  }

  Expr visit(const Div* quotient) override { return hidden(quotient, false); }
  Expr visit(const Mod* rest) override { return hidden(rest, true); }
};

/// Carries out `ir::skip_loops_unless`.
class SkipLoops : public IRMutator {
  using IRMutator::visit;

  Expr visit(const Call* call) override {
    if (call->name != ir::skip_loops_call) return IRMutator::visit(call);
    return conditions_.emplace_back(call->args[0]);
  }

  template <typename Binding>
  auto bind(const Binding* let) {
    const size_t first = conditions_.size();
    auto result = IRMutator::visit(let);
    for (Expr& condition : conditions_ | std::views::drop(first)) {
      if (expr_uses_var(condition, let->name))
        condition = Let::make(let->name, let->value, condition);
    }
    return result;
  }

  Expr visit(const Let* let) override { return bind(let); }
  Stmt visit(const LetStmt* let) override { return bind(let); }

  Stmt visit(const For* loop) override {
    std::vector<Expr> outer = std::exchange(conditions_, {});
    Stmt result = IRMutator::visit(loop);
    for (const Expr& condition : conditions_) {
      if (expr_uses_var(condition, loop->name)) continue;
      result = IfThenElse::make(condition, result);
      outer.push_back(condition);
    }
    conditions_ = std::move(outer);
    return result;
  }

  std::vector<Expr> conditions_;
};

/// Hides the constants that Halide's code generator would refuse, although the code is right.
class HideConstants : public IRMutator {
  using IRMutator::visit;

  /// What `use` makes of a variable that holds the `constant`.
  template <typename Use = std::identity>
  static Expr hiding(const Expr& constant, const Use& use = {}) {
    const std::string name = unique_name('t');
    return Let::make(name, constant, use(Variable::make(constant.type(), name)));
  }

  /// A reversed vector is read from its last lane, which a mask may leave before the buffer.
  Expr visit(const Load* load) override {
    const auto* ramp = load->index.as<Ramp>();
    if (ramp == nullptr || !is_negative_const(ramp->stride) ||
        !is_negative_const(simplify(ramp->base + ramp->stride * (ramp->lanes - 1)))) {
      return IRMutator::visit(load);
    }
    return hiding(ramp->base, [&](const Expr& base) {
      return Load::make(load->type, load->name, Ramp::make(base, ramp->stride, ramp->lanes),
                        load->image, load->param, mutate(load->predicate), {});
    });
  }

  /// The bytes of an allocation of a fixed size are counted in 32 bits, and those of others in 64.
  Stmt visit(const Allocate* allocation) override {
    if (int64_t{allocation->constant_allocation_size()} * allocation->type.bytes() <= INT32_MAX)
      return IRMutator::visit(allocation);
    std::vector<Expr> extents = allocation->extents;
    extents[0] = hiding(extents[0]);
    return Allocate::make(allocation->name, allocation->type, allocation->memory_type, extents,
                          allocation->condition, mutate(allocation->body), allocation->new_expr,
                          allocation->free_function, allocation->padding);
  }
};

class StripAsserts : public IRMutator {
 public:
  using IRMutator::mutate;
  Stmt mutate(const Stmt& statement) override { return strip_asserts(statement); }
};

}  // namespace

void configure_llvm() {
  // The machine scheduler hoists a register tile's broadcasts, and then spills its sums. The CPU
  // reorders instructions anyway. Machine LICM hoists an epilogue's constants above the main loop,
  // where the register allocator may keep them and spill the sums. So may its usual way to split
  // a live range, which is not the one called "default". The SLP vectorizer would compute the
  // addresses of a tile's rows in vector registers, and so spill them too.
  setenv("HL_LLVM_ARGS",
         "-enable-misched=false -disable-machine-licm -split-spill-mode=default "
         "-vectorize-slp=false",
         1);
}

void drop_shape_checks(Halide::Pipeline pipeline) {
  pipeline.add_custom_lowering_pass(new StripAsserts);
}

void add_lowering_passes(Halide::Pipeline pipeline, const Processor& processor) {
  const Halide::Parameter first_output = pipeline.outputs()[0].output_buffers()[0].parameter();
  pipeline.add_custom_lowering_pass(new UseConstrainedShapes(first_output));
  if (processor.gpu) return;
  pipeline.add_custom_lowering_pass(new StoreFirst);
  pipeline.add_custom_lowering_pass(new SkipLoops);
  pipeline.add_custom_lowering_pass(forward_scalars());
  pipeline.add_custom_lowering_pass(unswitch_loops());
  pipeline.add_custom_lowering_pass(trim_guarded_loops());
  pipeline.add_custom_lowering_pass(recombine_indices());
  pipeline.add_custom_lowering_pass(load_densely(processor.isa));
  pipeline.add_custom_lowering_pass(transpose_by_butterflies(vector_bytes(processor.isa) / 4));
  pipeline.add_custom_lowering_pass(new ShuffleInGroups);
  if (processor.isa < Isa::avx512) pipeline.add_custom_lowering_pass(narrow_masked_stores());
  pipeline.add_custom_lowering_pass(guard_scalar_calls());
  pipeline.add_custom_lowering_pass(peel_offsets());
  pipeline.add_custom_lowering_pass(new TakeAddresses);
  pipeline.add_custom_lowering_pass(new KeepPrefetchedLines(pipeline.outputs()[0]));
  pipeline.add_custom_lowering_pass(hoist_invariant_calls(pipeline.outputs()[0]));
  pipeline.add_custom_lowering_pass(new UnwrapOpaque);
  pipeline.add_custom_lowering_pass(hoist_divisions());
  pipeline.add_custom_lowering_pass(new HideDivisions);
  pipeline.add_custom_lowering_pass(new HideConstants);
}

}  // namespace fusewright
