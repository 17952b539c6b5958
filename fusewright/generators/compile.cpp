#include <fusewright/generators/compile.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/verify.h>
#include <fusewright/generators/arena.h>
#include <fusewright/generators/fold_constants.h>
#include <fusewright/generators/image.h>
#include <fusewright/generators/session.h>

namespace fusewright {
namespace {

CompiledModel compile_lowered(const Graph& graph, const CompileOptions& options) {
  const std::set<Isa> isas(options.isas.begin(), options.isas.end());
  require(!isas.empty(), "there is no instruction set to compile for");

  const Grouping grouping = group(graph, options.fusion);
  Plan plan = make_plan(graph, grouping, {isas.begin(), isas.end()}, options.knobs);
  for (Plan* each : with_regions(plan)) plan_arena(*each);
  std::vector<KernelObject> kernels = compile_kernels(sources_of(plan, true), options.progress);
  const Weights weights = build_weights(plan, kernels);

  std::set<std::string> launched;
  for (const KernelSource* source : sources_of(plan, false)) launched.insert(source->name);
  std::erase_if(kernels, [&](const KernelObject& k) { return !launched.contains(k.name); });
  return {plan.signature, report(grouping), plan.knobs, write_image(plan, weights, kernels),
          kernels,        weights.bytes};
}

Graph prepare(const Graph& graph, const CompileOptions& options) {
  const std::vector<std::string> symbols = graph.symbols();
  for (const auto& [name, value] : options.dims) {
    require(std::ranges::count(symbols, name) > 0, "there is no dim {:?}; the dims are {}", name,
            symbols);
  }
  // Constants are computed by this very compiler, for the baseline instruction set so that they do
  // not depend on the machine.
  Graph lowered = fold_constants(lower(graph, options.dims), [&](const Graph& constants) {
    return Session(
               compile_lowered(constants, {.isas = {Isa::baseline}, .progress = options.progress}))
        .run({});
  });
  verify_lowered(lowered);
  if (options.dump) options.dump(graph, lowered);
  return lowered;
}

}  // namespace

CompiledModel compile(const Graph& graph, const CompileOptions& options) {
  return compile_lowered(prepare(graph, options), options);
}

FusionReport explain(const Graph& graph, const CompileOptions& options) {
  const Graph prepared = prepare(graph, options);
  return report(group(prepared, options.fusion));
}

}  // namespace fusewright
