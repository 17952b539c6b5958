#pragma once

#include <functional>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// `graph`, with one fused node in the place of each group that `fuses` accepts, in regions too.
/// Such a node compiles to just that kernel. With `expose`, the outputs of every group at the top
/// level are added to the graph's own, in the order of the groups.
Graph fused_graph(const Graph& graph, const Grouping& grouping,
                  const std::function<bool(const Group&)>& fuses, bool expose = false);

}  // namespace fusewright
