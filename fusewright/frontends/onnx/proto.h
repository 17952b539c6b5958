// The parts of ONNX's protobuf schema that the importer uses. Text and tensors point into the
// mapped file, so reading a model copies no weights.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/generators/files.h>

namespace fusewright::onnx {

/// A TensorProto that has not been decoded.
struct TensorBytes {
  std::string_view message;
};

/// `monostate` stands for the kinds that no supported op takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, TensorBytes>;

struct NodeProto {
  std::string name, op_type, domain;
  std::vector<std::string> inputs, outputs;  ///< An empty name is an operand that was left out.
  std::map<std::string, Attribute> attributes;
};

struct ValueInfo {
  std::string name;
  int element_type = 0;  ///< 0 if it is no tensor.
  /// An extent is a number or a name; the name is empty if it is unknown.
  std::optional<std::vector<std::variant<int64_t, std::string>>> shape;
};

struct ModelProto {
  MappedFile file;
  std::filesystem::path path;
  int64_t opset = 0;  ///< Of the default domain.
  std::vector<NodeProto> nodes;
  std::map<std::string, TensorBytes> initializers;
  std::vector<ValueInfo> inputs, outputs;
};

ModelProto read_model(const std::filesystem::path& path);

}  // namespace fusewright::onnx
