#include <fusewright/generators/compile.h>

#include <algorithm>
#include <set>

#include <fusewright/fusion/cost.h>
#include <fusewright/generators/kernel/graph_knobs.h>
#include <fusewright/generators/kernel/workload_key.h>
#include <fusewright/generators/program/arena.h>
#include <fusewright/generators/program/dump.h>
#include <fusewright/generators/program/image.h>
#include <fusewright/generators/program/in_place.h>
#include <fusewright/generators/program/side_by_side.h>
#include <fusewright/generators/program/tile_loops.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/rewrites/channels_last.h>
#include <fusewright/ops/rewrites/early_slices.h>
#include <fusewright/ops/rewrites/integer_arithmetic.h>
#include <fusewright/ops/rewrites/weight_formats.h>
#include <fusewright/ops/rewrites/wide_activations.h>
#include <fusewright/schedules/cpu/traffic.h>

namespace fusewright {
namespace {

/// The least capable comes first.
std::vector<Processor> processors_of(const CompileOptions& options) {
  if (options.gpu) return {*options.gpu};
  const std::set<Isa> isas(options.isas.begin(), options.isas.end());
  return {isas.begin(), isas.end()};
}

/// The passes over the graph, in order.
std::vector<Pass> passes_for(const CompileOptions& options) {
  // Constants are computed by this very compiler, for the baseline instruction set so that they do
  // not depend on the machine.
  const auto evaluate = [progress = options.progress](Graph constants) {
    const CompileOptions plain{.isas = {Isa::baseline},
                               .fusion = {.aggressiveness = Aggressiveness::conservative},
                               .progress = progress};
    return Session(compile(Prepared{std::move(constants)}, plain)).run({});
  };
  const FusionOptions& fusion = options.fusion;
  const bool may_round =
      fusion.enable_fusion && fusion.aggressiveness != Aggressiveness::conservative;
  std::vector<Pass> passes =
      standard_passes(options.dims, fusion, options.gpu.has_value(), evaluate);
  const Pass folding = passes.back();
  // This comes straight after lowering, because folding would dequantize small weights.
  const IntegerArithmetic integers{options.gpu ? DType::i8 : DType::u8, may_round};
  passes.insert(passes.begin() + 1, {"integer_arithmetic", [=](const Graph& graph, auto&) {
                                       return with_integer_arithmetic(graph, integers);
                                     }});
  if (may_round) {
    passes.push_back(
        {"early_slices", [](const Graph& graph, auto&) { return with_early_slices(graph); }});
  }
  if (const WeightFormat format = options.weights; format != WeightFormat::keep) {
    passes.push_back({"weight_format", [=](const Graph& graph, auto&) {
                        return with_weight_format(graph, format);
                      }});
    passes.push_back(folding);
  }
  if (may_round) {
    passes.push_back(
        {"tie_tables", [](const Graph& graph, auto&) { return with_tied_tables(graph); }});
    if (!options.gpu) {
      passes.push_back({"wide_activations",
                        [](const Graph& graph, auto&) { return with_wide_activations(graph); }});
    }
    const ChannelsLast layout{.is_for_cpu = !options.gpu, .winograd = fusion.enable_winograd};
    if (fusion.enable_channels_last) {
      passes.push_back({"channels_last", [=](const Graph& graph, auto&) {
                          return with_channels_last(graph, layout);
                        }});
    }
  }
  if (!options.state.empty()) {
    passes.insert(passes.begin(), {"state", [state = options.state](const Graph& graph, auto&) {
                                     return with_state(graph, state);
                                   }});
  }
  return passes;
}

/// What follows the passes, up to machine code: scheduling, and the layout of memory.
Plan plan_for(const Prepared& prepared, const Grouping& grouping, const CompileOptions& options) {
  KernelGenerator generator(processors_of(options), options.knobs, options.records, options.warn,
                            options.precision);
  Plan plan = make_plan(prepared.graph, grouping, generator);
  plan_state(plan);
  const FusionOptions& fusion = options.fusion;
  if (fusion.enable_fusion) {
    for (Plan* each : with_regions(plan)) reuse_operands(*each);
    if (fusion.enable_batch_tiling) tile_batches(plan);
    if (fusion.enable_tile_fusion) tile_rows(plan, l2_bytes(processors_of(options).back().isa));
    find_loops_side_by_side(plan);
  }
  for (Plan* each : with_regions(plan)) plan_arena(*each);
  if (!options.dump_dir.empty())
    dump_plan(plan, report(prepared, grouping, options.fusion), options.dump_dir);
  return plan;
}

Grouping group(const Prepared& prepared, const CompileOptions& options) {
  return group(prepared.graph, options.fusion, options.gpu);
}

/// With what the records say of the graph as a whole, for the most capable processor that has any.
CompileOptions tuned(const Graph& graph, CompileOptions options) {
  if (options.records.empty()) return options;
  const FusionOptions given = options.fusion;
  for (const Processor& processor : processors_of(options)) {
    const WorkloadKey key = graph_key(fingerprint_of(graph), processor);
    if (std::ranges::count(options.records, key, &Record::workload) > 0)
      options.fusion = tuned_fusion(given, key, options.records, options.warn);
  }
  return options;
}

}  // namespace

CompiledModel compile(const Prepared& prepared, const CompileOptions& options) {
  for (const State& state : prepared.graph.states()) {
    require(!state.grows() || state.type.shape[state.axis].symbol(),
            "the length of the state {:?} cannot be fixed", state.past);
  }
  const Grouping grouping = group(prepared, options);
  FusionReport validated = report(prepared, grouping, options.fusion);
  Plan plan = plan_for(prepared, grouping, options);
  std::vector<KernelObject> kernels = compile_kernels(sources_of(plan, true), options.progress);
  const WeightsLayout layout = lay_out_weights(plan, prepared);
  const Weights weights = build_weights(layout, kernels);

  std::set<std::string> launched;
  for (const KernelSource* source : sources_of(plan, false)) launched.insert(source->name);
  std::erase_if(kernels, [&](const KernelObject& k) { return !launched.contains(k.name); });
  std::vector<Work> work;
  std::ranges::transform(plan.steps, std::back_inserter(work), &Plan::Step::work);
  std::map<int64_t, TensorType> tensors;
  for (const auto& [owner, buffer] : layout.buffers)
    tensors.emplace(buffer->offset.value(), buffer->type);
  return {callers_part(plan.signature),
          std::move(validated),
          plan.knobs,
          write_image(plan, weights, kernels),
          kernels,
          weights.bytes,
          options.gpu,
          work,
          tensors};
}

std::string outline(const Prepared& prepared, const CompileOptions& options) {
  Plan plan = plan_for(prepared, group(prepared, options), options);
  std::string text;
  for (const KernelSource* source : sources_of(plan, false)) text += source->name + '\n';
  for (const Plan::TileLoop& loop : plan.tile_loops)
    text += fmt::format("{} {}\n", loop.first, loop.end);
  return text;
}

Prepared prepare(const Graph& graph, const CompileOptions& options) {
  require(!options.isas.empty(), "there is no instruction set to compile for");
  graph.require_symbols(options.dims);
  int number = 0;
  const auto dump = [&](const std::string& name, const Graph& result) {
    if (!options.dump_dir.empty()) dump_graph(result, number++, name, options.dump_dir);
  };
  dump("input", graph);
  Prepared prepared =
      prepare(graph, passes_for(options),
              [&](const Pass& pass, const Graph& result) { dump(pass.name, result); });
  prepared.model = fingerprint_of(graph);
  if (options.dump) options.dump(graph, prepared.graph);
  return prepared;
}

void set_target(CompileOptions& options, const std::string& target) {
  if (target == "x86-64") {
    options.isas.assign(all_isas.begin(), all_isas.end());
  } else if (target != "host") {
    options.gpu = parse_gpu(target);
  }
}

CompiledModel compile(const Graph& graph, const CompileOptions& options) {
  const CompileOptions settings = tuned(graph, options);
  return compile(prepare(graph, settings), settings);
}

FusionReport explain(const Graph& graph, const CompileOptions& options) {
  const CompileOptions settings = tuned(graph, options);
  const Prepared prepared = prepare(graph, settings);
  const Grouping grouping = group(prepared, settings);
  FusionReport result = report(prepared, grouping, settings.fusion, processors_of(settings).back(),
                               settings.precision);
  const std::vector<const Group*> groups = kernel_groups(grouping);
  const auto updates = [&](const Group* each) { return works_in_place(*each, settings.gpu); };
  if (settings.dump_dir.empty() && std::ranges::none_of(groups, updates)) return result;
  Plan plan = plan_for(prepared, grouping, settings);
  for (const auto& [updater, reason] : remaining_copies(plan)) {
    const auto group = std::ranges::find(groups, updater, &Group::anchor);
    result.groups[group - groups.begin()].notes.push_back(reason);
  }
  return result;
}

MemoryNeeds memory_needs(const Graph& graph, const CompileOptions& options) {
  const CompileOptions settings = tuned(graph, options);
  const Prepared prepared = prepare(graph, settings);
  Plan plan = plan_for(prepared, group(prepared, settings), settings);
  return {typical_size(plan.arena_bytes), lay_out_weights(plan, prepared).bytes};
}

FusedOperation explain_group(const Graph& graph, int number, const CompileOptions& options) {
  const CompileOptions settings = tuned(graph, options);
  const Prepared prepared = prepare(graph, settings);
  const Grouping grouping = group(prepared, settings);
  const std::vector<const Group*> groups = kernel_groups(grouping);
  require(number >= 1 && number <= std::ssize(groups), "there is no group {}; there are {}", number,
          groups.size());
  const Group& chosen = *groups[number - 1];
  const Processor processor = processors_of(settings).back();
  FusedOperation fused = describe(chosen);
  add_schedule(fused, chosen, processor, settings.knobs, settings.precision);
  for (const Tuned& winner :
       tuned_for(chosen, processor, fused.kernel.knobs, settings.records, settings.warn)) {
    if (typical_value(winner.nonnegative) < 0) continue;
    const auto& [knobs, autoscheduler] = winner.record.candidate;
    fused = describe(chosen);
    add_schedule(fused, chosen, processor, knobs, settings.precision);
    if (!autoscheduler.empty()) fused.kernel.loop_nest = autoscheduler + " schedules it.\n";
    break;
  }
  return fused;
}

}  // namespace fusewright
