#pragma once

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

/// What fusion starts from: the graph lowered, its constants folded, its patterns recognised as far
/// as the options allow, and verified.
Prepared prepare(const Graph& graph, const Dim::Bindings& dims, const FusionOptions& options,
                 const Evaluate& evaluate);

}  // namespace fusewright
