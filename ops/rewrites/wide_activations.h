#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// For a processor with no arithmetic in 16 bits. The result of an f16 or bf16 product with weights
/// stays in f32, and so does what smooth functions make of it. That is faster, and nearer to the
/// exact result. Any other op, and any output, gets the value rounded.
Graph with_wide_activations(const Graph& graph);

}  // namespace fusewright
