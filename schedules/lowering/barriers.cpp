// A phase needs a barrier before it if it conflicts with what any thread may still be doing, which
// is everything since the last barrier.
#include <algorithm>

#include <fusewright/schedules/lowering/passes.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

class ArrayFinder : public IRVisitor {
 public:
  std::set<std::string> shared, unshared;

 private:
  using IRVisitor::visit;

  void visit(const Allocate* array) override {
    (array->memory_type == Halide::MemoryType::GPUShared ? shared : unshared).insert(array->name);
    array->body.accept(this);
  }
};

class BarrierPlacer {
 public:
  BarrierPlacer(const Stmt& phases, const std::vector<Slice>& slices) {
    phases.accept(&arrays_);
    for (const Slice& slice : slices) arrays_.shared.insert(slice.name);
  }

  /// Different blocks never conflict in a tensor, so only a block's own memory carries over.
  Stmt repeat_for_blocks(const Stmt& phases) {
    Accesses pending;
    return repeat(phases, pending,
                  [&](const std::string& name) { return arrays_.shared.contains(name); });
  }

 private:
  using Filter = std::function<bool(const std::string&)>;

  static Accesses only(Accesses accesses, const Filter& keep) {
    std::erase_if(accesses.read, std::not_fn(keep));
    std::erase_if(accesses.written, std::not_fn(keep));
    return accesses;
  }

  /// Places barriers for a body that may follow itself any number of times.
  Stmt repeat(const Stmt& body, Accesses& pending, const Filter& carries_over) {
    while (true) {
      Accesses after = pending;
      Stmt placed = place(body, after);
      const Accesses before = pending;
      pending.add(only(after, carries_over));
      if (pending == before) return placed;
    }
  }

  /// Adds `next` to what is pending. Returns the barrier that must come first, or a no-op.
  Stmt admit(Accesses next, Accesses& pending) const {
    next = only(next, [&](const std::string& name) { return !arrays_.unshared.contains(name); });
    const auto meet = [](const std::set<std::string>& a, const std::set<std::string>& b) {
      return std::ranges::any_of(a, [&](const std::string& name) { return b.contains(name); });
    };
    const bool conflict = meet(next.read, pending.written) || meet(next.written, pending.written) ||
                          meet(next.written, pending.read);
    if (conflict) pending = {};
    pending.add(next);
    return Evaluate::make(conflict ? Call::make(Halide::Int(32), barrier_call, {}, Call::Extern)
                                   : Expr(0));
  }

  Stmt place(const Stmt& statement, Accesses& pending) {
    if (const auto* both = statement.as<Block>()) {
      const Stmt first = place(both->first, pending);
      return Block::make(first, place(both->rest, pending));
    }
    if (const auto* array = statement.as<Allocate>()) {
      return Allocate::make(array->name, array->type, array->memory_type, array->extents,
                            array->condition, place(array->body, pending));
    }
    if (const auto* let = statement.as<LetStmt>()) {
      const Stmt wait = admit(accesses_of(let->value), pending);
      return Block::make(wait, LetStmt::make(let->name, let->value, place(let->body, pending)));
    }
    if (const auto* test = statement.as<IfThenElse>()) {
      const Stmt wait = admit(accesses_of(test->condition), pending);
      Accesses other = pending;
      const Stmt then = place(test->then_case, pending);
      const Stmt otherwise = place(test->else_case, other);
      pending.add(other);
      return Block::make(wait, IfThenElse::make(test->condition, then, otherwise));
    }
    const auto* loop = statement.as<For>();
    if (loop == nullptr) return statement;
    if (loop->for_type == ForType::GPUThread) {
      return Block::make(
          admit(accesses_of(statement), pending),
          IfThenElse::make(int_variable(thread_variable) < loop->extent, loop->body));
    }
    const Stmt wait = admit(accesses_of(loop->min + loop->extent), pending);
    const Stmt body = repeat(loop->body, pending, [](const std::string&) { return true; });
    return Block::make(wait, For::make(loop->name, loop->min, loop->extent, loop->for_type,
                                       loop->partition_policy, loop->device_api, body));
  }

  ArrayFinder arrays_;
};

}  // namespace

Stmt place_barriers(const Stmt& phases, const std::vector<Slice>& slices) {
  return BarrierPlacer(phases, slices).repeat_for_blocks(phases);
}

}  // namespace fusewright::gpu
