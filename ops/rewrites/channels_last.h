#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// A mid-level graph in which the images that pass between convolutions have their channels last in
/// memory, as a CPU's vectors want them. Its inputs and outputs are as they were. Convolutions may
/// sum in another order, and with `winograd` use that algorithm where it pays.
Graph with_channels_last(const Graph& graph, bool winograd);

}  // namespace fusewright
