#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Takes any graph to the mid-level form that fusion works on: every node has an algorithm, every
/// broadcast is a node, and no node is dead or computes what another does. The symbols in `dims`
/// are replaced by their values.
Graph lower(const Graph& graph, const Dim::Bindings& dims = {});

}  // namespace fusewright
