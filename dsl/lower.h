#pragma once

#include <string_view>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Takes any graph to the mid-level form that fusion works on, regions included: every op has an
/// algorithm, every broadcast is a node of the use that needs it, and no other node is dead or
/// computes what another does. The symbols in `dims` are replaced by their values.
Graph lower(const Graph& graph, const Dim::Bindings& dims = {});

/// Whether `lower` takes the registered op of that name, on operands of these types. Unlike adding
/// it to a graph, this never throws for a use that is wrong.
bool can_lower(std::string_view op, const std::vector<TensorType>& operands,
               const Attrs& attrs = {});
/// Whether it takes some use of the op.
bool can_lower(std::string_view op);

}  // namespace fusewright
