// ONNX's 2-bit, 4-bit and 8-bit element types. In the graph a value of such a type is its numbers,
// in a wider type. Decoding fuses into the kernels that read it, so weights stay as they came.
#pragma once

#include <optional>
#include <string>

#include <fusewright/dsl/graph.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {

/// A value, and its type in the model if that is narrow.
struct TypedValue {
  Value value;
  std::optional<NarrowType> narrow;
};

/// A constant of any type.
TypedValue import_tensor(Graph& graph, const ModelProto& model, TensorBytes tensor,
                         const std::string& name = {});

/// ONNX's Cast to that type.
Value cast_to_narrow(Value x, const NarrowType& type, bool saturate);

}  // namespace fusewright::onnx
