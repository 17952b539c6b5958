#pragma once

#include <filesystem>
#include <string>

#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// Refuses, by name, a type that we do not have.
DType dtype_of(int64_t element_type);

std::string name_of(TensorBytes tensor);

/// Decodes a tensor that lies in `file`, which is at `path`. Raw and external data are mapped, not
/// copied. External data must lie under the folder of that file.
Array decode(TensorBytes tensor, const MappedFile& file, const std::filesystem::path& path,
             ExternalFiles& external);

/// A serialized TensorProto.
std::string encode(const Array& array, const std::string& name);

}  // namespace fusewright::onnx
