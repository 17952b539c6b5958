#include <fusewright/generators/gpu/print.h>

#include <ranges>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/gpu/values.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

/// An array stays in registers only if the loops that index it are unrolled.
class LoopAnalysis : public IRVisitor {
 public:
  LoopAnalysis(const For& loop, const std::map<std::string, Memory>& memory)
      : variable_(loop.name), memory_(memory) {
    loop.body.accept(this);
  }

  bool indexes_registers = false;
  bool is_innermost = true;  // but for loops that index registers

 private:
  using IRVisitor::visit;

  template <typename Access>
  void visit_access(const Access* access) {
    const auto array = memory_.find(access->name);
    indexes_registers |= array != memory_.end() && array->second.place == Memory::local &&
                         expr_uses_var(access->index, variable_);
    IRVisitor::visit(access);
  }
  void visit(const Load* load) override { visit_access(load); }
  void visit(const Store* store) override { visit_access(store); }

  void visit(const For* inner) override {
    is_innermost = is_innermost && LoopAnalysis(*inner, memory_).indexes_registers;
    IRVisitor::visit(inner);
  }

  void visit(const Call* call) override {
    is_innermost = is_innermost && call->name != barrier_call;
    IRVisitor::visit(call);
  }

  std::string variable_;
  const std::map<std::string, Memory>& memory_;
};

class Printer {
 public:
  Printer(const Launch& launch, bool aligned_buffers) : launch_(launch), values_(code_) {
    for (const Parameter& parameter : launch.parameters) {
      const std::string name = code_.fresh(parameter.name);
      const std::string type = type_name(parameter.type);
      if (parameter.is_buffer()) {
        values_.memory[parameter.name] = {name, Memory::global, aligned_buffers};
        // What a kernel both reads and writes may be another thread's.
        parameters_.push_back(fmt::format("{}{}* {}{}", parameter.written ? "" : "const ", type,
                                          parameter.read && parameter.written ? ""
                                          : aligned_buffers                   ? "FW_RESTRICT "
                                                                              : "__restrict__ ",
                                          name));
      } else {
        values_.variables[parameter.name] = {name};
        parameters_.push_back(fmt::format("{} {}", type, name));
      }
    }
    values_.variables[block_variable] = {"block"};
    values_.variables[thread_variable] = {"thread"};
    values_.variables[resident_variable] = {"i32(fw_position(fw_block_id, 0))"};
  }

  std::string for_blocks(const std::string& head) {
    code_.block(fmt::format("{}({})", head, fmt::join(parameters_, ", ")), [&] {
      code_.line("fw_follow_previous_kernel();");
      code_.line("const u32 blocks = {};", value_of(launch_.blocks)[0]);
      code_.line("const i32 thread = fw_position(fw_thread_id, 0) % {};", launch_.threads);
      code_.line("const u32 step = fw_position(fw_grid_extent, 0);");
      code_.block("for (u32 next = fw_position(fw_block_id, 0); next < blocks; next += step)", [&] {
        code_.line("const i32 block = next & 0x7fffffff;");
        print(launch_.body);
      });
    });
    return code_.text();
  }

  std::string for_any_geometry(const std::string& name) {
    ensure(!launch_.cooperative, "{} needs its threads in blocks", name);
    const std::string head =
        fmt::format("FW_FUNCTION i64 {}(FwStride all, {})", name, fmt::join(parameters_, ", "));
    code_.block(head, [&] {
      code_.line("const i64 items = i64({}) * {};", value_of(launch_.blocks)[0], launch_.threads);
      code_.block("for (; all.first < items; all.first += all.step)", [&] {
        code_.line("const i32 block = u64(all.first) / {} & 0x7fffffff;", launch_.threads);
        code_.line("const i32 thread = u64(all.first) % {};", launch_.threads);
        print(launch_.body);
      });
      code_.line("return all.first - items;");
    });
    return code_.text();
  }

 private:
  Lanes value_of(const Expr& value) {
    Lanes lanes = values_.print(substitute_in_all_lets(value));
    values_.forget();
    return lanes;
  }

  void print(const Stmt& statement) {
    if (const auto* both = statement.as<Block>()) {
      print(both->first);
      print(both->rest);
    } else if (const auto* let = statement.as<LetStmt>()) {
      print_let(*let);
    } else if (const auto* store = statement.as<Store>()) {
      print_store(*store);
    } else if (const auto* loop = statement.as<For>()) {
      print_loop(*loop);
    } else if (const auto* array = statement.as<Allocate>()) {
      print_array(*array);
    } else if (const auto* test = statement.as<IfThenElse>()) {
      code_.block(fmt::format("if ({})", value_of(test->condition)[0]),
                  [&] { print(test->then_case); });
      if (test->else_case.defined()) code_.block("else", [&] { print(test->else_case); });
    } else {
      const auto* effect = statement.as<Evaluate>();
      require(effect != nullptr, "a GPU schedule cannot fork, wait or assert");
      const auto* call = effect->value.as<Call>();
      if (call == nullptr) return;
      require(call->name == barrier_call, "{:?} cannot be called on a GPU", call->name);
      code_.line("fw_barrier();");
    }
  }

  /// Halide lifts what a store computes twice into lets, even from under a condition. They are put
  /// back.
  void print_let(const LetStmt& let) {
    Stmt last = let.body;
    while (const auto* inner = last.as<LetStmt>()) last = inner->body;
    if (last.as<Store>() == nullptr) {
      bind(values_.variables, let.name, value_of(let.value), let.body);
      return;
    }
    std::vector<const LetStmt*> lets;
    for (const LetStmt* each = &let; each != nullptr; each = each->body.as<LetStmt>()) {
      lets.push_back(each);
    }
    print_store(*last.as<Store>(), lets);
  }

  void print_store(const Store& store, const std::vector<const LetStmt*>& lets = {}) {
    Expr all = Call::make(Halide::Int(32), Call::bundle,
                          {store.value, store.index, store.predicate}, Call::PureIntrinsic);
    for (const LetStmt* let : std::views::reverse(lets))
      all = Let::make(let->name, let->value, all);
    all = substitute_in_all_lets(all);
    const std::vector<Expr>& parts = all.as<Call>()->args;
    const Stmt whole = Store::make(store.name, parts[0], parts[1], {}, parts[2], store.alignment);
    values_.store(*whole.as<Store>());
    values_.forget();
  }

  void print_loop(const For& loop) {
    constexpr int short_loop = 16;
    constexpr int max_registers = 64;
    const LoopAnalysis analysis(loop, values_.memory);
    const int64_t trips = as_const_int(loop.extent).value_or(INT32_MAX);
    const bool unrolled = (analysis.indexes_registers && trips <= max_registers) ||
                          (analysis.is_innermost && trips <= short_loop);
    const std::string first = value_of(loop.min)[0];
    const std::string end = value_of(simplify(loop.min + loop.extent))[0];
    const std::string name = code_.fresh(loop.name);
    code_.block(fmt::format("{0}for (i32 {1} = {2}; {1} < {3}; ++{1})",
                            unrolled ? "FW_UNROLL " : "", name, first, end),
                [&] { bind(values_.variables, loop.name, Lanes{name}, loop.body); });
  }

  void print_array(const Allocate& array) {
    const bool shared = array.memory_type == Halide::MemoryType::GPUShared;
    const std::string name = code_.fresh(array.name);
    code_.line(fmt::runtime(shared ? "FW_SHARED({}, {}, {});" : "{} {}[{}];"),
               type_name(array.type), name, array.constant_allocation_size());
    bind(values_.memory, array.name, Memory{name, shared ? Memory::shared : Memory::local},
         array.body);
  }

  /// Prints `body`, in which `name` has that meaning.
  template <typename T>
  void bind(std::map<std::string, T>& scope, const std::string& name, T meaning, const Stmt& body) {
    auto outer = scope.extract(name);
    scope.emplace(name, std::move(meaning));
    print(body);
    scope.erase(name);
    scope.insert(std::move(outer));
  }

  const Launch& launch_;
  Code code_;
  ValuePrinter values_;
  std::vector<std::string> parameters_;
};

}  // namespace

std::string print_kernel(const Launch& launch, const std::string& name) {
  return Printer(launch, true).for_blocks(fmt::format("FW_KERNEL({}) {}", launch.threads, name)) +
         fmt::format("FW_EXPORT({})\n", name);
}

std::string print_for_any_geometry(const Launch& launch, const std::string& name) {
  return Printer(launch, false).for_any_geometry(name);
}

}  // namespace fusewright::gpu
