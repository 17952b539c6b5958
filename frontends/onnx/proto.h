// The parts of ONNX's protobuf schema that the importer uses. Text and tensors point into the
// mapped file, so reading a model copies no weights.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::onnx {

/// A TensorProto that has not been decoded.
struct TensorBytes {
  std::string_view message;
};

struct GraphProto;

/// In a function, the value of an attribute of the node that calls it.
struct AttributeReference {
  std::string name;
};

/// `monostate` stands for the kinds that no supported op takes.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, TensorBytes,
                               std::shared_ptr<const GraphProto>, AttributeReference>;
using AttributeMap = std::map<std::string, Attribute>;

struct NodeProto {
  std::string name, op_type, domain, overload;
  std::vector<std::string> inputs, outputs;  ///< An empty name is an operand that was left out.
  AttributeMap attributes;

  /// `Relu`, or `domain::Name`.
  [[nodiscard]] std::string op() const {
    return domain.empty() ? op_type : domain + "::" + op_type;
  }
  [[nodiscard]] std::vector<const GraphProto*> graphs() const;
};

struct ValueInfo {
  std::string name;
  int element_type = 0;  ///< 0 if it is no tensor.
  /// An extent is a number or a name; the name is empty if it is unknown.
  std::optional<std::vector<std::variant<int64_t, std::string>>> shape;
};

/// Exporters write these names for any size that they do not know.
inline bool is_unknown_dim(std::string_view name) {
  return std::set<std::string_view>{"", "?", "*", "-1", "None", "none", "null"}.contains(name);
}

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::map<std::string, TensorBytes> initializers;
  std::vector<ValueInfo> inputs, outputs;
};

struct FunctionProto {
  GraphProto body;
  AttributeMap defaults;
  int64_t opset = 0;  ///< Of the default domain.
};

/// The files of external data that have been read. Each is mapped once, for all its tensors.
using ExternalFiles = std::map<std::filesystem::path, MappedFile>;

struct ModelProto {
  MappedFile file;
  std::filesystem::path path;
  int64_t opset = 0;  ///< Of the default domain.
  GraphProto graph;
  /// By `NodeProto::op` and the overload.
  std::map<std::pair<std::string, std::string>, FunctionProto> functions;
  mutable ExternalFiles external;

  [[nodiscard]] Array decode(TensorBytes tensor) const;
};

/// How deep graphs and calls of functions may lie inside one another.
inline constexpr int max_nesting = 64;
/// With every call of a function expanded.
inline constexpr int64_t max_nodes = 1'000'000;
void require_shallow(int depth);
void require_few_nodes(int64_t count);

ModelProto read_model(const std::filesystem::path& path);

}  // namespace fusewright::onnx
