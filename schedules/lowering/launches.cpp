#include <fusewright/schedules/lowering/launches.h>

#include <algorithm>
#include <ranges>
#include <span>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/lowering/passes.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;

constexpr size_t max_parameters = runtime::max_kernel_arguments;
// Enough blocks to fill a GPU, if each needs scratch memory of its own.
constexpr int max_slices = 1024;

/// Halide leaves GPU loops alone if they are said to run on the host, except in
/// `canonicalize_gpu_vars`. That pass skips whatever is inside a loop of this name.
std::string shield_name() {
  const std::string name = gpu_thread_name(0);
  return name.substr(name.find_first_not_of('.'));
}

void keep_gpu_loops(const Function& function, Definition& definition, size_t stage, bool at_root) {
  for (Specialization& special : definition.specializations()) {
    keep_gpu_loops(function, special.definition, stage, at_root);
  }
  const Halide::Var outermost = Halide::Var::outermost();
  if (at_root) {
    Halide::Stage(function, definition, stage)
        .split(outermost, outermost, Halide::Var(shield_name()), 1);
  }
  for (Halide::Internal::Dim& loop : definition.schedule().dims()) {
    if (loop.for_type == ForType::Parallel) loop.for_type = ForType::Serial;
    require(loop.for_type != ForType::GPULane,
            "stage {:?} uses gpu_lanes; use gpu_threads, and a read of another thread's registers "
            "becomes a shuffle",
            function.name());
    const bool kept = is_gpu(loop.for_type) || loop.var.ends_with(shield_name());
    loop.device_api = kept ? Halide::DeviceAPI::Host : Halide::DeviceAPI::None;
    loop.partition_policy = Halide::Partition::Never;
  }
}

LoweredFunc lower_with_gpu_loops(Halide::Pipeline pipeline,
                                 const std::vector<Halide::Argument>& arguments) {
  const Function output = pipeline.outputs()[0].function();
  for (auto [name, function] : build_environment({output})) {
    require(!function.has_extern_definition(), "stage {:?} is extern, and cannot run on a GPU",
            name);
    Halide::LoopLevel level = function.schedule().compute_level();
    const bool at_root = function.same_as(output) || level.lock().is_root();
    keep_gpu_loops(function, function.definition(), 0, at_root);
    for (int i = 0; i < std::ssize(function.updates()); ++i) {
      keep_gpu_loops(function, function.update(i), i + 1, at_root);
    }
  }
  return pipeline.compile_to_module(arguments, "kernel", kernel_target()).functions().back();
}

/// Fills in what a launch's body says of it.
class LaunchAnalysis : public IRVisitor {
 public:
  explicit LaunchAnalysis(Launch& launch) : launch_(launch) {
    for (const char* name : {block_variable, thread_variable, resident_variable}) bound_.push(name);
  }

 private:
  using IRVisitor::visit;

  Parameter& parameter(const std::string& name, const Halide::Type& type) {
    const auto found = std::ranges::find(launch_.parameters, name, &Parameter::name);
    return found != launch_.parameters.end() ? *found : launch_.parameters.emplace_back(name, type);
  }

  template <typename Node>
  void visit_binder(const Node* node) {
    const ScopedBinding<> binding(bound_, node->name);
    IRVisitor::visit(node);
  }
  void visit(const Let* let) override { visit_binder(let); }
  void visit(const LetStmt* let) override { visit_binder(let); }
  void visit(const For* loop) override { visit_binder(loop); }

  void visit(const Allocate* array) override {
    const bool shared = array->memory_type == Halide::MemoryType::GPUShared;
    (shared ? launch_.shared_bytes : launch_.register_bytes) +=
        array->constant_allocation_size() * array->type.bytes();
    launch_.cooperative |= shared;
    visit_binder(array);
  }

  void visit(const Variable* variable) override {
    if (!bound_.contains(variable->name)) parameter(variable->name, variable->type);
  }

  void visit(const Load* load) override {
    if (!bound_.contains(load->name)) parameter(load->name, load->type.element_of()).read = true;
    IRVisitor::visit(load);
  }

  void visit(const Store* store) override {
    if (!bound_.contains(store->name)) {
      parameter(store->name, store->value.type().element_of()).written = true;
    }
    IRVisitor::visit(store);
  }

  void visit(const Call* call) override {
    launch_.cooperative |= call->name == barrier_call || call->name == shuffle_call;
    IRVisitor::visit(call);
  }

  Launch& launch_;
  Scope<> bound_;
};

Launch analyze_launch(const Stmt& body, const Expr& blocks = 1) {
  Launch launch{body, blocks};
  LaunchAnalysis analysis(launch);
  blocks.accept(&analysis);
  body.accept(&analysis);
  return launch;
}

/// Walks what is outside all blocks. The host keeps the loops and the allocations. Lets are worked
/// out again by each launch that needs them, so that its parameters are the pipeline's own.
class Splitter {
 public:
  Splitter(Launches& result, const Gpu& gpu) : result_(result), gpu_(gpu) {
    for (const LoweredArgument& argument : result.arguments) {
      if (argument.is_output()) outputs_.insert(argument.name);
      if (argument.is_scalar()) on_host_.insert(argument.name);
    }
  }

  std::vector<HostStep> steps_of(const Stmt& statement) {
    flush();
    std::vector<HostStep> outer = std::exchange(steps_, {});
    walk(statement);
    flush();
    return std::exchange(steps_, std::move(outer));
  }

 private:
  /// A let, or without a name a condition.
  struct Enclosure {
    std::string name;
    Expr value;
  };
  /// A range of the blocks of a launch. Its body counts them from 0, in `part_variable`.
  struct Part {
    Stmt body;
    Expr blocks;
    int threads;
    std::vector<Slice> slices;  ///< A part that has any is a launch of its own.
  };
  static constexpr const char* part_variable = "block_of_part";

  void walk(const Stmt& statement) {
    if (!statement.defined()) return;
    const auto* loop = statement.as<For>();
    if (const auto* marker = statement.as<ProducerConsumer>()) {
      walk(marker->body);
    } else if (const auto* both = statement.as<Block>()) {
      walk(both->first);
      walk(both->rest);
    } else if (const auto* let = statement.as<LetStmt>()) {
      let->value.type().is_handle() ? walk(let->body) : within({let->name, let->value}, let->body);
    } else if (const auto* test = statement.as<IfThenElse>()) {
      within({"", test->condition}, test->then_case);
      within({"", !test->condition}, test->else_case);
    } else if (const auto* allocation = statement.as<Allocate>()) {
      Expr elements = Expr(int64_t{1});
      for (const Expr& extent : allocation->extents) elements *= max(extent, 0);
      allocate(allocation->name, (elements + allocation->padding) * allocation->type.bytes());
      steps_.back().counted = for_host(allocation->name, elements);
      walk(allocation->body);
    } else if (loop != nullptr && loop->name.ends_with(shield_name())) {
      within({loop->name, loop->min}, loop->body);
    } else if (loop != nullptr && loop->for_type == ForType::Serial &&
               (has_loop(loop->body, ForType::GPUBlock) ||
                has_loop(loop->body, ForType::GPUThread))) {
      on_host_.insert(loop->name);
      HostStep step{HostStep::loop,
                    0,
                    loop->name,
                    for_host(loop->name, loop->min),
                    for_host(loop->name, loop->extent),
                    steps_of(loop->body)};
      steps_.push_back(std::move(step));
    } else if (!accesses_of(statement).written.empty()) {
      add_part(statement);
    }
  }

  void within(const Enclosure& enclosure, const Stmt& body) {
    if (!enclosure.name.empty()) lets_.bind(enclosure.name, enclosure.value);
    enclosures_.push_back(enclosure);
    walk(body);
    enclosures_.pop_back();
  }

  [[nodiscard]] bool host_knows(const Expr& value) const {
    const Stmt closed = Evaluate::make(common_subexpression_elimination(lets_.close(value)));
    return std::ranges::all_of(analyze_launch(closed).parameters,
                               [&](const Parameter& each) { return on_host_.contains(each.name); });
  }

  [[nodiscard]] Expr for_host(const std::string& name, const Expr& size) const {
    require(host_knows(size), "the size of {:?} must be known before a GPU kernel starts", name);
    return simplify(common_subexpression_elimination(lets_.close(size)));
  }

  void allocate(const std::string& name, const Expr& bytes) {
    steps_.push_back({.kind = HostStep::allocate, .name = name, .extent = for_host(name, bytes)});
  }

  /// Loops over threads that are in no block get as many blocks as they need.
  [[nodiscard]] Flat into_blocks(const Stmt& statement) const {
    constexpr int threads = 256;
    const auto* loop = statement.as<For>();
    if (loop == nullptr || !is_gpu(loop->for_type) || !host_knows(loop->extent))
      return {1, statement};
    const auto limit = [&](const Expr& extent) { return host_knows(extent) ? extent : Expr(); };
    const Expr block = int_variable(part_variable);
    if (loop->for_type == ForType::GPUBlock) return flatten(statement, block, lets_, limit);

    const Expr item = block * threads + int_variable("slot");
    const auto [count, body] = flatten(statement, item, lets_, limit);
    return {(count + threads - 1) / threads,
            For::make("slot", 0, threads, ForType::GPUThread, Halide::Partition::Never,
                      Halide::DeviceAPI::Host, IfThenElse::make(item < count, body))};
  }

  void add_part(const Stmt& statement) {
    const Flat flat = into_blocks(statement);
    const Phases phases = make_phases(flat.body, lets_);
    Part part{divide_registers(phases.body, lets_, gpu_.warp()), flat.count, phases.threads,
              phases.slices};
    enclose(part);
    for (const auto& [name, bytes] : phases.slices)
      allocate(name, bytes * min(part.blocks, max_slices));

    // The updates of the output do not overlap, so they can be one launch.
    const Launch alone = analyze_launch(part.body);
    const bool joins = std::ranges::all_of(alone.parameters, [&](const Parameter& each) {
      return outputs_.contains(each.name) ? !each.read : !each.written;
    });
    if (!joins || parameters_.size() + alone.parameters.size() > max_parameters) flush();
    for (const Parameter& each : alone.parameters) parameters_.insert(each.name);
    parts_.push_back(part);
    if (!joins) flush();
  }

  void enclose(Part& part) const {
    std::set<std::string> needed;
    const auto need = [&](const Stmt& user) {
      for (const Parameter& each : analyze_launch(user).parameters) needed.insert(each.name);
    };
    need(part.body);
    for (const auto& [name, value] : std::views::reverse(enclosures_)) {
      if (name.empty() && host_knows(value)) {
        part.blocks = select(for_host(name, value), part.blocks, 0);
      } else if (name.empty() || needed.contains(name)) {
        need(Evaluate::make(value));
        part.body = name.empty() ? IfThenElse::make(value, part.body)
                                 : LetStmt::make(name, value, part.body);
      }
    }
  }

  static Expr blocks_of(std::span<const Part> parts) {
    Expr total = 0;
    for (const Part& part : parts) total += part.blocks;
    return simplify(common_subexpression_elimination(total));
  }

  /// Finds a block's part by bisection.
  static Stmt choose(std::span<const Part> parts, const Expr& block) {
    if (parts.size() == 1) return LetStmt::make(part_variable, block, parts[0].body);
    const std::span<const Part> early = parts.first(parts.size() / 2);
    const std::string past = unique_name("blocks_past");
    return LetStmt::make(past, block - blocks_of(early),
                         IfThenElse::make(int_variable(past) < 0, choose(early, block),
                                          choose(parts.subspan(early.size()), int_variable(past))));
  }

  void flush() {
    if (parts_.empty()) return;
    const int threads = std::ranges::max(parts_, {}, &Part::threads).threads;
    Scope<Interval> ranges;
    ranges.push(thread_variable, {0, threads - 1});
    ranges.push(block_variable, {0, INT32_MAX});
    const Stmt body =
        place_barriers(choose(parts_, int_variable(block_variable)), parts_[0].slices);

    const Expr blocks = blocks_of(parts_);
    Launch& launch = result_.all.emplace_back(analyze_launch(simplify(body, true, ranges), blocks));
    launch.threads = threads;
    if (!parts_[0].slices.empty()) launch.max_resident = max_slices;
    const int64_t max_shared_bytes =
        gpu_.vendor() == runtime::Vendor::cuda ? runtime::portable_shared_bytes : 64 << 10;
    require(launch.parameters.size() <= max_parameters,
            "a GPU kernel can take {} tensors and sizes, not {}", max_parameters,
            launch.parameters.size());
    require(launch.shared_bytes <= max_shared_bytes,
            "the schedule needs {} bytes of shared memory, and a block can have at most {}",
            launch.shared_bytes, max_shared_bytes);
    steps_.push_back({HostStep::launch, static_cast<int>(result_.all.size()) - 1});
    parts_.clear();
    parameters_.clear();
  }

  Launches& result_;
  const Gpu& gpu_;
  std::set<std::string> outputs_, on_host_;
  Lets lets_;
  std::vector<Enclosure> enclosures_;
  std::vector<HostStep> steps_;
  std::vector<Part> parts_;           // of the launch that is still open,
  std::set<std::string> parameters_;  // and what they take
};

}  // namespace

Launches lower_launches(Halide::Pipeline pipeline, const std::vector<Halide::Argument>& arguments,
                        const Gpu& gpu) {
  const LoweredFunc lowered = lower_with_gpu_loops(pipeline, arguments);
  Launches launches{.arguments = lowered.args};
  launches.steps = Splitter(launches, gpu).steps_of(simplify(lower_intrinsics(lowered.body)));
  return launches;
}

}  // namespace fusewright::gpu
