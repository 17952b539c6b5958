#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Restates a node of an opset below 7, and its operands, as opset 7 has them. An old attribute
/// that has no such form stays, and the node's rule then refuses it.
void upgrade_to_opset_7(int64_t opset, NodeProto& node,
                        std::vector<std::optional<Value>>& operands);

}  // namespace fusewright::onnx
