#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fusewright/dsl/recognise.h>
#include <fusewright/fusion/fold_constants.h>
#include <fusewright/fusion/options.h>

namespace fusewright {

struct Prepared {
  Graph graph;
  std::vector<Rejection> rejected;  ///< Patterns that were found in pieces, and had to stay so.
  uint64_t model = 0;               ///< What its weights are tied to.
};

/// One step from a graph as it was given towards the one that fusion starts from.
struct Pass {
  std::string name;
  std::function<Graph(const Graph& graph, std::vector<Rejection>& rejected)> run;
};

/// Lowering, the splitting of algorithms, constant folding, and the recognition of patterns as far
/// as the options allow.
std::vector<Pass> standard_passes(const Dim::Bindings& dims, const FusionOptions& options,
                                  bool for_gpu, const Evaluate& evaluate);

/// Runs the passes in order, shows `observe` the result of each, and verifies the last.
Prepared prepare(const Graph& graph, const std::vector<Pass>& passes,
                 const std::function<void(const Pass&, const Graph&)>& observe = {});

}  // namespace fusewright
