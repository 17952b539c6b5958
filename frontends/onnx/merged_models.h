#pragma once

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Two models that were merged under an `If` may each have inputs with a dim of the same name, and
/// callers pass dummies for those of the branch that is not taken. So where a name is only on such
/// inputs, those of the `then_branch` get the name with `_then` appended.
void separate_dims_of_branches(GraphProto& graph);

}  // namespace fusewright::onnx
