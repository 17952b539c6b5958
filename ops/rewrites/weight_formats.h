// Passes over a mid-level graph that decide how its constant matrices are stored.
#pragma once

#include <fusewright/dsl/graph.h>
#include <fusewright/dsl/processor.h>

namespace fusewright {

/// Replaces each floating-point matrix that is multiplied by or looked up in by the decoding of its
/// encoding, which constant folding then computes. It leaves those that are small, that are narrow
/// already, or that hold a number which the format cannot.
Graph with_weight_format(const Graph& graph, WeightFormat format);

/// Has each lookup in a matrix that is also multiplied by read the copy that is packed for that.
Graph with_tied_tables(const Graph& graph);

}  // namespace fusewright
