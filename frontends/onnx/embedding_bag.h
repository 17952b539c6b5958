// PyTorch exports EmbeddingBag as a Loop over the bags, in one form from each exporter. Both are
// recognised as a pooled lookup, which is one kernel and can join a gather-concat.
#pragma once

#include <fusewright/frontends/onnx/node_view.h>

namespace fusewright::onnx {

/// The op of the nodes that stand for such loops. It is no op that a model can name.
inline constexpr const char* pooled_lookup_op = "EmbeddingBag as a Loop";

/// Replaces those loops in the model's graph and its functions.
void recognise_embedding_bags(ModelProto& model);

Values import_pooled_lookup(NodeView& n);

}  // namespace fusewright::onnx
