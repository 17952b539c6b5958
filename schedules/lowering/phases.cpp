#include <algorithm>
#include <optional>

#include <fusewright/dsl/error.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/lowering/passes.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using Halide::MemoryType;

Expr constant_limit(const Expr& extent) {
  const Expr simple = simplify(common_subexpression_elimination(extent));
  return find_constant_bound(substitute_in_all_lets(simple), Direction::Upper);
}

/// Rewrites the indices of one allocation.
class Reindexer : public IRMutator {
 public:
  Reindexer(std::string name, std::function<Expr(const Expr&)> change, bool keeps_alignment)
      : name_(std::move(name)), change_(std::move(change)), keeps_alignment_(keeps_alignment) {}

 private:
  using IRMutator::visit;

  Expr visit(const Load* load) override {
    if (load->name != name_) return IRMutator::visit(load);
    return Load::make(load->type, name_, change_(mutate(load->index)), {}, {},
                      mutate(load->predicate),
                      keeps_alignment_ ? load->alignment : ModulusRemainder());
  }

  Stmt visit(const Store* store) override {
    if (store->name != name_) return IRMutator::visit(store);
    return Store::make(name_, mutate(store->value), change_(mutate(store->index)), {},
                       mutate(store->predicate),
                       keeps_alignment_ ? store->alignment : ModulusRemainder());
  }

  std::string name_;
  std::function<Expr(const Expr&)> change_;
  bool keeps_alignment_;
};

/// The most elements that `allocation` can need, if there is a bound that an array could have.
std::optional<int> max_elements(const Allocate& allocation, const Lets& lets) {
  constexpr int64_t too_many = 1 << 24;
  int64_t elements = 1;
  for (const Expr& extent : allocation.extents) {
    const Expr limit = constant_limit(lets.close(extent));
    if (!limit.defined()) return std::nullopt;
    elements *= std::max<int64_t>(as_const_int(limit).value(), 1);
    if (elements >= too_many) return std::nullopt;
  }
  return elements + allocation.padding;
}

/// `body` with an array of constant size, in place of `allocation`.
Stmt with_array(const Allocate& allocation, int elements, MemoryType memory, const Stmt& body) {
  return Allocate::make(allocation.name, allocation.type, memory, {elements}, const_true(),
                        Reindexer(allocation.name, narrow_index, true).mutate(body));
}

/// Everything inside a phase belongs to its thread.
class InsideThread : public IRMutator {
  using IRMutator::visit;

  Stmt visit(const For* loop) override {
    return For::make(loop->name, loop->min, loop->extent, ForType::Serial, loop->partition_policy,
                     Halide::DeviceAPI::None, mutate(loop->body));
  }

  Stmt visit(const Allocate* allocation) override {
    const std::optional<int> elements = max_elements(*allocation, {});
    require(elements.has_value(),
            "stage {:?} is computed inside one GPU thread, so its size there must be a constant",
            allocation->name);
    return with_array(*allocation, *elements, MemoryType::Stack, mutate(allocation->body));
  }

  Stmt visit(const Atomic* atomic) override {
    fail("stage {:?} is atomic, which a GPU schedule cannot be", atomic->producer_name);
  }

  Stmt visit(const ProducerConsumer* marker) override { return mutate(marker->body); }
  Stmt visit(const Free* /*free*/) override { return Evaluate::make(0); }
};

class PhaseMaker {
 public:
  explicit PhaseMaker(Lets lets) : lets_(std::move(lets)) {}

  Phases run(const Stmt& block) {
    result_.body = divide(block);
    return result_;
  }

 private:
  Stmt divide(const Stmt& statement) {
    if (!statement.defined()) return statement;
    if (const auto* marker = statement.as<ProducerConsumer>()) return divide(marker->body);
    if (const auto* allocation = statement.as<Allocate>()) return allocate(*allocation);
    if (const auto* both = statement.as<Block>()) {
      const Stmt first = divide(both->first);
      return Block::make(first, divide(both->rest));
    }
    if (const auto* let = statement.as<LetStmt>()) {
      lets_.bind(let->name, let->value);
      return LetStmt::make(let->name, let->value, divide(let->body));
    }
    if (const auto* test = statement.as<IfThenElse>()) {
      const Stmt then = divide(test->then_case);
      return IfThenElse::make(test->condition, then, divide(test->else_case));
    }
    if (accesses_of(statement).written.empty()) return Evaluate::make(0);
    if (!has_loop(statement, ForType::GPUThread)) return phase({1, statement});

    const auto& loop = *statement.as<For>();
    if (loop.for_type != ForType::GPUThread) {
      return For::make(loop.name, loop.min, loop.extent, ForType::Serial, loop.partition_policy,
                       Halide::DeviceAPI::None, divide(loop.body));
    }
    require(constant_limit(lets_.close(loop.extent)).defined(),
            "the loop {:?} is over GPU threads, so its extent must have a constant bound",
            loop.name);
    return phase(flatten(statement, int_variable(thread_variable), lets_, constant_limit));
  }

  Stmt phase(const Flat& flat) {
    const int64_t threads = as_const_int(flat.count).value();
    require(threads <= runtime::max_block_threads, "a GPU block can have {} threads, not {}",
            runtime::max_block_threads, threads);
    result_.threads = std::max(result_.threads, static_cast<int>(threads));
    return For::make(thread_variable, 0, flat.count, ForType::GPUThread, Halide::Partition::Never,
                     Halide::DeviceAPI::Host, InsideThread().mutate(flat.body));
  }

  Stmt allocate(const Allocate& allocation) {
    const std::optional<int> most = max_elements(allocation, lets_);
    const Stmt body = divide(allocation.body);
    if (most && allocation.memory_type != MemoryType::Heap) {
      const bool divided = allocation.memory_type == MemoryType::Register;
      return with_array(allocation, *most, divided ? MemoryType::Register : MemoryType::GPUShared,
                        body);
    }
    Expr elements = Expr(int64_t{1});
    for (const Expr& extent : allocation.extents) elements *= max(lets_.close(extent), 0);
    elements = common_subexpression_elimination(elements + allocation.padding);
    result_.slices.push_back({allocation.name, elements * allocation.type.bytes()});
    const auto in_slice = [&](const Expr& index) {
      return index + elements * int_variable(resident_variable);
    };
    return Reindexer(allocation.name, in_slice, false).mutate(body);
  }

  Lets lets_;
  Phases result_;
};

}  // namespace

Phases make_phases(const Stmt& block, const Lets& lets) { return PhaseMaker(lets).run(block); }

}  // namespace fusewright::gpu
