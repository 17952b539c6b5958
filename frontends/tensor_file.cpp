#include <fusewright/frontends/tensor_file.h>

#include <fusewright/frontends/npy.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright {

NamedArray read_tensor(const std::filesystem::path& path) {
  const MappedFile file = map_file(path);
  try {
    if (npy::is_npy(file.bytes)) return {"", npy::decode(file)};
    require(!file.bytes.empty(), "it is empty");
    require(!file.bytes.starts_with("PK"),
            "it is a zip archive; if numpy.savez wrote it, its name must end in .npz");
    require(path.extension() != ".npy", "it does not begin as a .npy file does");
    onnx::ExternalFiles external;
    return {onnx::name_of({file.bytes}), onnx::decode({file.bytes}, file, path, external)};
  } catch (const Error& error) {
    fail("cannot read {:?} as a tensor (.npy or ONNX .pb): {}", path.string(), error.what());
  }
}

std::string write_tensor(const NamedArray& tensor, const std::filesystem::path& directory,
                         const std::string& stem) {
  const Array& array = tensor.array;
  if (!npy::can_hold(array.dtype())) {
    write_file(directory / (stem + ".pb"), {onnx::encode(array, tensor.name)});
    return stem + ".pb";
  }
  write_file(directory / (stem + ".npy"),
             {npy::header(array.type()), {static_cast<const char*>(array.data()), array.bytes()}});
  return stem + ".npy";
}

}  // namespace fusewright
