#include <fusewright/generators/program/plan.h>

#include <algorithm>
#include <array>
#include <map>
#include <ranges>
#include <set>

#include <fusewright/dsl/rewrite.h>
#include <fusewright/generators/program/batch_axis.h>
#include <fusewright/generators/program/in_place.h>
#include <fusewright/runtime/dims.h>

namespace fusewright {
namespace {

using runtime::Step;
using runtime::Storage;

class Planner {
 public:
  Planner(const Graph& graph, KernelGenerator& generator, bool is_region)
      : graph_(graph), generator_(generator) {
    plan_.signature = signature_of(graph);
    if (is_region) {
      const std::set<std::string> symbols = free_symbols(graph);
      plan_.signature.symbols.assign(symbols.begin(), symbols.end());
    }
    plan_.guards = graph.guards();
    for (int port = 0; port < std::ssize(graph.inputs()); ++port) {
      const Value input = graph.inputs()[port];
      buffers_[input] = add({Storage::input, input.type(), port});
    }
    for (int port = 0; port < std::ssize(graph.outputs()); ++port) {
      const Value value = graph.outputs()[port].value;
      const bool handed_over = is_region || plan_.signature.depends_on_data(value.type());
      const int buffer = outputs_.emplace_back(
          add(handed_over ? Plan::Buffer{Storage::block, value.type(), plan_.blocks++}
                          : Plan::Buffer{Storage::output, value.type(), port}));
      // The size of a view may be known later than that of its storage.
      const Value stored = storage_of(value);
      if (stored.node().op != nullptr && bytes_of(stored.type()) == bytes_of(value.type())) {
        buffers_.emplace(stored, buffer);
      }
    }
  }

  Plan run(const Grouping& grouping) {
    const std::vector<const Group*> order = readers_first(grouping, generator_.gpu());
    ties_ = find_ties(graph_, order, generator_.gpu());
    for (const Group* group : order)
      group->anchor->control ? add_control(*group) : add_kernels(*group);
    copy_outputs();
    return std::move(plan_);
  }

 private:
  void add_control(const Group& group) {
    const Node& node = *group.anchor;
    const Control& control = node.control.value();
    constexpr std::array kinds{Step::measure, Step::branch, Step::loop, Step::exchange,
                               Step::count_runs};
    Plan::Step step{.kind = kinds.at(control.kind), .control = &node, .work = {node.describe()}};
    for (const Value& operand : node.operands) step.operands.push_back(buffer_of(operand));
    for (const Value& result : node.results()) step.results.push_back(buffer_of(result));
    if (control.kind == Control::measure) step.source = step.operands[0];
    for (size_t i = 0; i < control.regions.size(); ++i) {
      const Plan& region = step.regions.emplace_back(
          Planner(*control.regions[i].body, generator_, true).run(group.regions[i]));
      plan_.knobs.insert(region.knobs.begin(), region.knobs.end());
    }
    if (control.kind == Control::loop) {
      step.collected = collect_without_copies(step.regions[0], control.carried);
      step.in_place = carried_in_place(step.regions[0], control.carried);
      Dim flops = 0;
      for (const Plan::Step& each : step.regions[0].steps) flops = flops + each.work.flops;
      step.work = work_of_loop(node, flops);
      step.batches = batches_of(step, std::bind_front(&Planner::buffer_of, this));
    }
    std::ranges::copy(control.defines, std::back_inserter(plan_.defined_symbols));
    plan_.steps.push_back(std::move(step));
  }

  void add_kernels(const Group& group) {
    // The scores of attention are never stored, and so have no strides, unless they are reshaped.
    for (const Value& value : joined(group.inputs, group.outputs)) require_indexable(value);
    for (const Node* node : group.nodes) {
      for (const Value& value : joined(node->operands, node->results())) {
        require_indexable(value, group.nest != Nest::attention || node->is_view());
      }
    }
    plan_.literals += generator_.literals(group);
    const GeneratedGroup generated = generator_.generate(group);
    for (const GeneratedCheck& check : generated.checks) {
      const TensorType faults = i64({check.complaints.size(), 2});
      const int target = add({Storage::arena, faults});
      plan_.steps.push_back({.kind = Step::check,
                             .bytes = bytes_of(faults),
                             .variants = {call(group, check.kernel, {target})},
                             .complaints = check.complaints,
                             .target = target,
                             .work = {fmt::format("checks for {:?}", group.anchor->name)}});
    }
    if (works_in_place(group, generator_.gpu()))
      copy(group.anchor->operands[0], buffer_of(group.outputs[0]), group.anchor);
    auto variants = generated.kernels.begin();
    for (const std::vector<Value>& outputs : group.outputs_by_shape()) {
      std::vector<int> targets;
      targets.reserve(outputs.size());
      for (const Value& output : outputs) targets.push_back(buffer_of(output));
      add_launches(group, outputs, *variants++, targets);
    }
  }

  /// A step for each piece.
  void add_launches(const Group& group, const std::vector<Value>& outputs,
                    const std::vector<GeneratedKernel>& variants, const std::vector<int>& targets) {
    if (bytes_of(outputs[0].type()) == 0) return;
    size_t later = 0;
    for (const GeneratedKernel& kernel : variants)
      later = std::max(later, kernel.later_pieces.size());
    const Plan::Batches batches =
        batches_of(group, variants, std::bind_front(&Planner::buffer_of, this));
    for (size_t piece = 0; piece <= later; ++piece) {
      Plan::Step step{.kind = Step::launch,
                      .bytes = bytes_of(outputs[0].type()),
                      .results = targets,
                      .batches = batches,
                      .overwritable = overwritable_by(group, variants)};
      note_rows(group, variants, step);
      step.work = piece == 0 ? work_of(group, outputs)
                             : Work{fmt::format("piece {} of {:?}", piece + 1, group.anchor->name)};
      step.work.anchor = group.anchor->id;
      for (const GeneratedKernel& kernel : variants) {
        // An autoscheduler's variant is whole, and so does its work again.
        GeneratedKernel own =
            piece == 0 || kernel.later_pieces.empty() ? kernel : kernel.later_pieces.at(piece - 1);
        own.nonnegative = kernel.nonnegative;
        own.decisive = kernel.decisive;
        step.variants.push_back(call(group, own, targets));
      }
      plan_.steps.push_back(std::move(step));
    }
  }

  /// Every variant must take its rows in tiles, and none may need a sliced buffer whole too.
  void note_rows(const Group& group, const std::vector<GeneratedKernel>& variants,
                 Plan::Step& step) {
    const GeneratedKernel& first = variants.at(0);
    const auto agrees = [&](const GeneratedKernel& each) {
      return each.rows == first.rows && each.sliced == first.sliced;
    };
    if (!first.rows || !std::ranges::all_of(variants, agrees)) return;
    std::set<int> sliced(step.results.begin(), step.results.end());
    for (const int input : first.sliced) sliced.insert(buffer_of(group.inputs[input]));
    for (const auto& each : first.inputs) {
      const int* input = std::get_if<int>(&each);
      if (input != nullptr && !first.sliced.contains(*input) &&
          sliced.contains(buffer_of(group.inputs[*input])))
        return;
    }
    step.rows = first.rows;
    step.sliced = std::move(sliced);
  }

  /// Those that every variant allows, unless the group has them under a second view too, or their
  /// storage calls a size by another name.
  std::vector<int> overwritable_by(const Group& group,
                                   const std::vector<GeneratedKernel>& variants) {
    std::vector<int> buffers;
    for (const int input : variants.at(0).overwritable) {
      const auto allows = [&](const GeneratedKernel& each) {
        return each.overwritable.contains(input);
      };
      const Value stored = storage_of(group.inputs[input]);
      if (std::ranges::all_of(variants, allows) &&
          std::ranges::count(group.inputs, stored, storage_of) == 1 &&
          bytes_of(stored.type()) == bytes_of(group.inputs[input].type())) {
        buffers.push_back(buffer_of(stored));
      }
    }
    return buffers;
  }

  /// An output that is an input, a constant or another output is copied.
  void copy_outputs() {
    for (size_t port = 0; port < outputs_.size(); ++port)
      copy(graph_.outputs()[port].value, outputs_[port]);
  }

  void copy(Value value, int target, const Node* updater = nullptr) {
    const int source = buffer_of(value);
    if (source == target) return;
    plan_.steps.push_back(
        {.kind = Step::copy,
         .bytes = bytes_of(value.type()),
         .source = source,
         .target = target,
         .updater = updater,
         .work = {fmt::format("copy of {:?}", value.label()), 0, 2 * bytes_of(value.type())}});
  }

  int add(Plan::Buffer buffer) {
    plan_.buffers.push_back(std::move(buffer));
    return static_cast<int>(plan_.buffers.size()) - 1;
  }

  int buffer_of(Value value) {
    value = storage_of(value);
    while (ties_.contains(value)) value = ties_.at(value);
    if (!buffers_.contains(value)) {
      const std::optional<Array>& constant = value.node().constant;
      const auto scratch =
          plan_.signature.depends_on_data(value.type()) ? Storage::block : Storage::arena;
      buffers_[value] = add({.place = constant ? Storage::weights : scratch,
                             .type = value.type(),
                             .constant = constant});
    }
    return buffers_[value];
  }

  Plan::Call call(const Group& group, const GeneratedKernel& kernel,
                  const std::vector<int>& outputs) {
    std::vector<int> inputs;
    inputs.reserve(kernel.inputs.size());
    for (const auto& input : kernel.inputs) {
      const Prepack* prepack = std::get_if<Prepack>(&input);
      inputs.push_back(prepack == nullptr ? buffer_of(group.inputs[std::get<int>(input)])
                                          : add({.place = Storage::weights,
                                                 .type = prepack->type,
                                                 .prepack = call(group, *prepack->kernel, {})}));
    }
    plan_.knobs.insert(kernel.knobs.begin(), kernel.knobs.end());
    return {kernel.source,           kernel.symbols, kernel.nonnegative,
            joined(inputs, outputs), kernel.rows,    kernel.decisive};
  }

  /// Kernels address with 64 bits, but count each axis, each stride and the rows with 32.
  void require_indexable(const Value& value, bool has_strides = true) {
    if (value.rank() == 0) return;
    const Shape& shape = value.shape();
    Shape counts = joined(shape, {product(without(shape, {value.rank() - 1}))});
    if (has_strides) counts.push_back(product(without(shape, {0})));
    for (const Dim& count : counts) {
      if (count.symbol() || (runtime::max_extent - count).is_nonnegative()) continue;
      const std::string message = fmt::format(
          "{:?} is {}, but an extent, a stride and the number of rows can each be at most {}",
          value.label(), value.type(), runtime::max_extent);
      require(!count.is_constant(), "{}", message);
      if (limited_.insert(to_string(count)).second) {
        plan_.guards.push_back({runtime::max_extent - count, message});
      }
    }
  }

  const Graph& graph_;
  KernelGenerator& generator_;
  Plan plan_;
  std::map<Value, int> buffers_;
  std::map<Value, Value> ties_;
  std::vector<int> outputs_;
  std::set<std::string> limited_;
};

}  // namespace

bool Plan::Step::is_plain_loop() const {
  const auto is_plain = [](const Step& inner) {
    return inner.kind == runtime::Step::launch || inner.kind == runtime::Step::copy;
  };
  return kind == runtime::Step::loop && control->control.value().defines.empty() &&
         work.flops != 0 && std::ranges::all_of(regions[0].steps, is_plain);
}

std::vector<int> Plan::Step::buffers() const {
  std::vector<int> all{source, target};
  std::erase(all, -1);
  for (const Call& call : variants) all = joined(all, call.buffers);
  return joined(joined(all, operands), results);
}

void Plan::Step::rename_buffers(const std::function<int(int)>& renamed) {
  const auto rename = [&](auto& list) {
    const auto all = list | std::views::transform(renamed);
    list = std::remove_reference_t<decltype(list)>(all.begin(), all.end());
  };
  for (Call& call : variants) rename(call.buffers);
  for (std::vector<int>* list : {&operands, &results, &overwritable}) rename(*list);
  rename(sliced);
  for (Slicing& slicing : batches | std::views::values) {
    for (const auto& [buffer, runs] : std::exchange(slicing.interleaved, {}))
      slicing.interleaved[renamed(buffer)] = runs;
  }
  for (int* buffer : {&source, &target}) *buffer = renamed(*buffer);
}

bool has_blocks(const Plan& plan, const Plan::Step& step) {
  return std::ranges::any_of(
      step.buffers(), [&](int buffer) { return plan.buffers[buffer].place == Storage::block; });
}

Uses first_and_last_uses(const Plan& plan) {
  Uses uses;
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    for (const int buffer : plan.steps[i].buffers())
      uses.try_emplace(buffer, i, i).first->second.second = i;
  }
  return uses;
}

Plan make_plan(const Graph& graph, const Grouping& grouping, KernelGenerator& generator) {
  generator.generate_ahead(grouping);
  Plan plan = Planner(graph, generator, false).run(grouping);
  for (Plan* each : with_regions(plan)) each->gpu = generator.gpu();
  return plan;
}

std::vector<Plan*> with_regions(Plan& plan) {
  std::vector<Plan*> plans{&plan};
  for (size_t i = 0; i < plans.size(); ++i) {
    for (Plan::Step& step : plans[i]->steps) {
      for (Plan& region : step.regions) plans.push_back(&region);
    }
  }
  return plans;
}

std::vector<const KernelSource*> sources_of(Plan& plan, bool prepacks) {
  std::vector<const KernelSource*> all;
  for (const Plan* each : with_regions(plan)) {
    for (const Plan::Step& step : each->steps) {
      for (const Plan::Call& call : step.variants) all.push_back(&call.source);
    }
    for (const Plan::Buffer& buffer : each->buffers) {
      if (prepacks && buffer.prepack) all.push_back(&buffer.prepack->source);
    }
  }
  return all;
}

}  // namespace fusewright
