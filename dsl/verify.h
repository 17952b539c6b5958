#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Refuses a graph, or a region of it, in which anything is left implicit: an op that has no
/// algorithm or would lower further, as one with an implicit broadcast does, or a symbol that
/// nothing gives a value.
void verify_lowered(const Graph& graph);

}  // namespace fusewright
