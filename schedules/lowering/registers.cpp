#include <algorithm>

#include <fusewright/dsl/error.h>
#include <fusewright/schedules/lowering/passes.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

/// The threads of the first phase that stores to `name`.
class ProducerFinder : public IRVisitor {
 public:
  explicit ProducerFinder(std::string name) : name_(std::move(name)) {}
  int threads = 0;

 private:
  using IRVisitor::visit;

  void visit(const For* loop) override {
    if (threads > 0) return;
    if (loop->for_type != ForType::GPUThread) return IRVisitor::visit(loop);
    if (accesses_of(loop->body).written.contains(name_)) {
      threads = static_cast<int>(as_const_int(loop->extent).value());
    }
  }

  std::string name_;
};

class RegisterDivider : public IRMutator {
 public:
  RegisterDivider(Lets lets, int warp) : lets_(std::move(lets)), warp_(warp) {}

 private:
  using IRMutator::visit;

  Stmt visit(const Allocate* allocation) override {
    if (allocation->memory_type != Halide::MemoryType::Register) {
      return IRMutator::visit(allocation);
    }
    ProducerFinder producer(allocation->name);
    allocation->body.accept(&producer);
    const int threads = std::max(producer.threads, 1);
    const int share = (allocation->constant_allocation_size() + threads - 1) / threads;
    shares_[allocation->name] = share;
    return Allocate::make(allocation->name, allocation->type, allocation->memory_type, {share},
                          const_true(), mutate(allocation->body));
  }

  Stmt visit(const LetStmt* let) override {
    lets_.bind(let->name, let->value);
    return IRMutator::visit(let);
  }

  Expr visit(const Let* let) override {
    lets_.bind(let->name, let->value);
    return IRMutator::visit(let);
  }

  Stmt visit(const For* loop) override {
    if (loop->for_type != ForType::GPUThread) {
      return For::make(loop->name, mutate(loop->min), mutate(loop->extent), loop->for_type,
                       loop->partition_policy, loop->device_api,
                       under(loop->extent > 0, loop->body));
    }
    const ScopedValue<int> in_phase(threads_, static_cast<int>(as_const_int(loop->extent).value()));
    return IRMutator::visit(loop);
  }

  Stmt visit(const IfThenElse* test) override {
    return IfThenElse::make(mutate(test->condition), under(test->condition, test->then_case),
                            under(!test->condition, test->else_case));
  }

  Expr visit(const Call* call) override {
    if (!call->is_intrinsic(Call::if_then_else)) return IRMutator::visit(call);
    std::vector<Expr> parts{mutate(call->args[0]), under(call->args[0], call->args[1])};
    if (call->args.size() > 2) parts.push_back(under(!call->args[0], call->args[2]));
    return Call::make(call->type, call->name, parts, call->call_type);
  }

  /// Visits `part`, which runs only where `condition` holds.
  template <typename Part>
  Part under(const Expr& condition, const Part& part) {
    const Expr closed = lets_.close(condition);
    if (!expr_uses_var(closed, thread_variable)) return mutate(part);
    conditions_.push_back(closed);
    Part result = mutate(part);
    conditions_.pop_back();
    return result;
  }

  /// Halide may have used a condition on the thread to simplify an index.
  [[nodiscard]] bool may_be_here(int thread) const {
    return std::ranges::none_of(conditions_, [&](const Expr& condition) {
      return is_const_zero(for_thread(condition, thread));
    });
  }

  Stmt visit(const Store* store) override {
    if (!shares_.contains(store->name)) return IRMutator::visit(store);
    const Expr local = own(store->index, shares_.at(store->name));
    if (!local.defined()) refuse(store->name);
    return Store::make(store->name, mutate(store->value), local, {}, mutate(store->predicate), {});
  }

  Expr visit(const Load* load) override {
    if (!shares_.contains(load->name)) return IRMutator::visit(load);
    const int share = shares_.at(load->name);
    const auto at = [&](const Expr& index) {
      return Load::make(load->type, load->name, index, {}, {}, mutate(load->predicate), {});
    };
    if (const Expr local = own(load->index, share); local.defined()) return at(local);

    const Expr index = narrow_index(lets_.close(load->index));
    const std::optional<int64_t> first = as_const_int(for_thread(index, 0));
    const bool whole_warps = threads_ > 0 && threads_ % warp_ == 0 && conditions_.empty();
    if (!first || !whole_warps || load->type.is_vector()) refuse(load->name);
    for (int thread = 0; thread < threads_; ++thread) {
      const std::optional<int64_t> place = as_const_int(for_thread(index, thread));
      if (!place || *place % share != *first % share || *place / share / warp_ != thread / warp_) {
        refuse(load->name);
      }
    }
    return Call::make(load->type, shuffle_call,
                      {at(static_cast<int>(*first % share)), load->index / share % warp_},
                      Call::Extern);
  }

  static Expr for_thread(const Expr& index, int thread) {
    return simplify(
        common_subexpression_elimination(graph_substitute(thread_variable, thread, index)));
  }

  /// The index within the thread's own share, if that is where it points for every thread.
  [[nodiscard]] Expr own(const Expr& whole, int share) const {
    if (threads_ == 0) return {};
    if (const auto* ramp = whole.as<Ramp>(); ramp && is_const(ramp->stride)) {
      const Expr base = own(ramp->base, share);
      return base.defined() ? Ramp::make(base, ramp->stride, ramp->lanes) : base;
    }
    const Expr index = narrow_index(lets_.close(whole));
    int first = 0;
    while (first + 1 < threads_ && !may_be_here(first)) ++first;
    Expr local = for_thread(index - first * share, first);
    const Expr excess = simplify(
        common_subexpression_elimination(index - local - int_variable(thread_variable) * share));
    for (int thread = 0; thread < threads_ && !is_const_zero(excess); ++thread) {
      if (!is_const_zero(for_thread(excess, thread)) && may_be_here(thread)) return {};
    }
    const int64_t place = as_const_int(local).value_or(0);
    return place >= 0 && place < share ? local : Expr();
  }

  [[noreturn]] static void refuse(const std::string& name) {
    fail(
        "stage {:?} is in the registers of one GPU thread but is used by another; make the threads "
        "its outermost axes, or store it in MemoryType::GPUShared",
        name);
  }

  Lets lets_;
  int warp_;
  std::map<std::string, int> shares_;
  int threads_ = 0;               // of the phase; 0 between phases
  std::vector<Expr> conditions_;  // those round this point that differ between threads
};

}  // namespace

Stmt divide_registers(const Stmt& phases, const Lets& lets, int warp) {
  return RegisterDivider(lets, warp).mutate(phases);
}

}  // namespace fusewright::gpu
