#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/frontends/onnx/proto.h>

namespace fusewright::onnx {

/// One ONNX node, as an import rule sees it. An attribute that the rule never asks for is an error
/// afterwards, so that none is ignored by accident.
class NodeView {
 public:
  /// Gives the elements of an integer value that a shape depends on.
  using Resolve = std::function<Shape(Value)>;

  NodeView(const ModelProto& model, const NodeProto& proto, Graph& graph,
           std::vector<std::optional<Value>> operands, Resolve resolve)
      : model_(model),
        proto_(proto),
        graph_(graph),
        operands_(std::move(operands)),
        resolve_(std::move(resolve)) {}

  [[nodiscard]] Graph& graph() const { return graph_; }
  [[nodiscard]] int64_t opset() const { return model_.opset; }
  [[nodiscard]] int output_count() const { return static_cast<int>(proto_.outputs.size()); }

  [[nodiscard]] bool has(size_t operand) const {
    return operand < operands_.size() && operands_[operand];
  }
  Value operator[](size_t operand) const;
  /// Up to the last that is present.
  [[nodiscard]] std::vector<Value> operands() const;
  /// An operand whose elements must be known now.
  [[nodiscard]] Shape dims(size_t operand) const { return resolve_((*this)[operand]); }
  /// A list that older opsets give as an attribute, and newer ones as an operand.
  std::optional<Shape> list(const std::string& attribute, size_t operand);

  template <typename T>
  std::optional<T> find(const std::string& name) {
    const auto found = proto_.attributes.find(name);
    if (found == proto_.attributes.end()) return std::nullopt;
    asked_.insert(name);
    require(std::holds_alternative<T>(found->second), "attribute {:?} has the wrong type", name);
    return std::get<T>(found->second);
  }
  int64_t integer(const std::string& name, int64_t fallback) {
    return find<int64_t>(name).value_or(fallback);
  }
  std::optional<Array> tensor(const std::string& name);
  /// All of them, for an op that has ONNX's attributes.
  Attrs attrs();
  /// For attributes that cannot matter to the types that we support.
  void ignore(const std::set<std::string>& names) { asked_.insert(names.begin(), names.end()); }

  void require_all_attributes_read() const;

 private:
  const ModelProto& model_;
  const NodeProto& proto_;
  Graph& graph_;
  std::vector<std::optional<Value>> operands_;
  Resolve resolve_;
  std::set<std::string> asked_;
};

using Rule = std::function<std::vector<Value>(NodeView&)>;

/// The rules by op type, as `Relu` or `domain::Name`: those written for ops that ONNX spells
/// differently, and one for each registered op that names its ONNX twin.
std::map<std::string, Rule> import_rules();

}  // namespace fusewright::onnx
