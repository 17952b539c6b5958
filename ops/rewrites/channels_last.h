#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

struct ChannelsLast {
  bool is_for_cpu;
  bool winograd;  ///< Whether a CPU may use that algorithm where it pays.
};

/// A mid-level graph in which the images that pass between convolutions have their channels last in
/// memory, as a CPU's vectors want them. Its inputs and outputs are as they were. Convolutions may
/// sum in another order.
Graph with_channels_last(const Graph& graph, const ChannelsLast& options);

}  // namespace fusewright
