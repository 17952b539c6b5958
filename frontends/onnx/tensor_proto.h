#pragma once

#include <filesystem>
#include <string>

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Refuses, by name, a type that we do not have.
DType dtype_of(int64_t element_type);

/// An element type that we do not have, but whose numbers a wider one holds.
struct NarrowType {
  int bits;
  DType held_as;
  const char* format;  ///< For `decode_fp8`, or else for `unpack_bits`.
};
std::optional<NarrowType> narrow_type_of(int64_t element_type);

struct NarrowTensor {
  NarrowType type;
  Shape shape;
};
std::optional<NarrowTensor> narrow_tensor_of(TensorBytes tensor);

std::string name_of(TensorBytes tensor);

/// Decodes a tensor that lies in `file`, which is at `path`. Raw and external data are mapped, not
/// copied. External data must lie under the folder of that file. A narrow tensor is refused, unless
/// it is wanted `as_bytes`. Those keep its axes if its rows are whole bytes, and are otherwise a
/// vector.
Array decode(TensorBytes tensor, const MappedFile& file, const std::filesystem::path& path,
             ExternalFiles& external, bool as_bytes = false);

/// A serialized TensorProto.
std::string encode(const Array& array, const std::string& name);

}  // namespace fusewright::onnx
