#pragma once

#include <filesystem>
#include <string>

#include <fusewright/dsl/array.h>

namespace fusewright {

struct NamedArray {
  std::string name;  ///< Empty if the file has none.
  Array array;
};

/// Reads a NumPy `.npy` file or an ONNX TensorProto, whichever the contents are.
NamedArray read_tensor(const std::filesystem::path& path);

/// Writes `stem`.npy in `directory`; or `stem`.pb, if `.npy` cannot hold the type. Returns the
/// name.
std::string write_tensor(const NamedArray& tensor, const std::filesystem::path& directory,
                         const std::string& stem);

}  // namespace fusewright
