#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Moves a slice of rows up through the products with weights, norms and elementwise ops whose
/// other rows nothing needs. A classifier that reads one token then runs its last MLP on that token
/// alone.
Graph with_early_slices(const Graph& graph);

}  // namespace fusewright
