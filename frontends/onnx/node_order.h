#pragma once

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// The node's operands, and what its graphs take from outside.
std::vector<std::string_view> names_used(const NodeProto& node);

/// Moves each node before the first that uses its results. The specification asks for that order,
/// but ONNX Runtime does not, and its own tools save graphs without it. Cycles are left for the
/// importer to refuse.
void sort_nodes(GraphProto& graph);

}  // namespace fusewright::onnx
