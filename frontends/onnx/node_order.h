#pragma once

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Moves each node before the first that uses its results. The specification asks for that order,
/// but ONNX Runtime does not, and its own tools save graphs without it. Cycles are left for the
/// importer to refuse.
void sort_nodes(GraphProto& graph);

}  // namespace fusewright::onnx
