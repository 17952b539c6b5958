#include <fusewright/fusion/prepare.h>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/verify.h>

namespace fusewright {

Prepared prepare(const Graph& graph, const Dim::Bindings& dims, const FusionOptions& options,
                 const Evaluate& evaluate) {
  Prepared prepared{fold_constants(lower(graph, dims), evaluate)};
  if (options.enable_fusion) {
    std::set<Rewrite::Kind> kinds{Rewrite::exact, Rewrite::layout};
    if (options.aggressiveness != Aggressiveness::conservative) {
      kinds.insert(Rewrite::rounding);
      if (options.enable_batch_norm_folding) kinds.insert(Rewrite::folding);
    }
    prepared.graph = fold_constants(recognise(prepared.graph, kinds, prepared.rejected), evaluate);
  }
  verify_lowered(prepared.graph);
  return prepared;
}

}  // namespace fusewright
