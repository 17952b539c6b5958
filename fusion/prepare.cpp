#include <fusewright/fusion/prepare.h>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/stages/split.h>
#include <fusewright/dsl/verify.h>

namespace fusewright {

std::vector<Pass> standard_passes(const Dim::Bindings& dims, const FusionOptions& options,
                                  bool for_gpu, const Evaluate& evaluate) {
  const Pass lowering{"lower", [=](const Graph& graph, auto&) { return lower(graph, dims); }};
  const Pass splitting{"split_stages",
                       [=](const Graph& graph, auto&) { return split_stages(graph, for_gpu); }};
  const Pass folding{"fold_constants",
                     [=](const Graph& graph, auto&) { return fold_constants(graph, evaluate); }};
  if (!options.enable_fusion) return {lowering, splitting, folding};

  std::set<Rewrite::Kind> kinds{Rewrite::exact, Rewrite::layout};
  if (options.aggressiveness != Aggressiveness::conservative) {
    kinds.insert(Rewrite::rounding);
    if (options.enable_batch_norm_folding) kinds.insert(Rewrite::folding);
  }
  const Pass recognition{"recognise", [=](const Graph& graph, std::vector<Rejection>& rejected) {
                           return recognise(graph, kinds, rejected);
                         }};
  return {lowering, splitting, folding, recognition, folding};
}

Prepared prepare(const Graph& graph, const std::vector<Pass>& passes,
                 const std::function<void(const Pass&, const Graph&)>& observe) {
  Prepared prepared;
  const Graph* current = &graph;
  for (const Pass& pass : passes) {
    prepared.graph = pass.run(*current, prepared.rejected);
    current = &prepared.graph;
    if (observe) observe(pass, prepared.graph);
  }
  verify_lowered(prepared.graph);
  return prepared;
}

}  // namespace fusewright
