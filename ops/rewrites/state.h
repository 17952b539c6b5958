#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// The name of an input, and of the output that is fed back to it. One `*` in each stands for the
/// same text.
struct StatePattern {
  std::string past, present;
};

/// Makes a `State` of each pair that the patterns match. Where the present is the past with more
/// joined to its end, or with slices replaced, only those parts are then written.
Graph with_state(const Graph& graph, const std::vector<StatePattern>& patterns);

}  // namespace fusewright
