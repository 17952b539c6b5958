#pragma once

#include <functional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Gives the outputs of a mid-level graph that has no inputs.
using Evaluate = std::function<std::vector<Array>(Graph)>;

/// Replaces, in a mid-level graph, each value that depends only on constants, took arithmetic, and
/// is no larger than 4 KB or what it came from. So an int8 table stays int8, a broadcast stays
/// free, and a transposed weight is left for its consumer to pack.
Graph fold_constants(const Graph& graph, const Evaluate& evaluate);

}  // namespace fusewright
