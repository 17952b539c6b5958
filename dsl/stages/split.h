#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Turns each op whose algorithm needs several loop nests, and that has no schedule of its own,
/// into a node for each. So an `algorithm` reaches the same schedules and fusions as a `lower`
/// would. On the way it checks each reducer's laws, and restates what has a faster form (see
/// restate.h).
///
/// The reference does not use this pass.
Graph split_stages(const Graph& graph, bool for_gpu);

}  // namespace fusewright
