#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/control.h>
#include <fusewright/frontends/onnx/known_values.h>
#include <fusewright/frontends/onnx/narrow_types.h>
#include <fusewright/frontends/onnx/sequence.h>
#include <fusewright/ops/ops.h>

namespace fusewright::onnx {

/// Ends the import of a node whose results have another rank or kind if `condition` holds. The
/// importer then imports it once for each outcome.
struct Fork : std::exception {
  explicit Fork(Value value) : condition(value) {}
  Value condition;
};

/// One ONNX node, as an import rule sees it. An attribute that the rule never asks for is an error
/// afterwards, so that none is ignored by accident.
class NodeView {
 public:
  /// Where the node lies.
  struct Context {
    const ModelProto& model;
    int64_t opset;
    BadIds bad_ids;
    Graph& graph;
    KnownValues& known;
    NonTensors& non_tensors;
    std::vector<bool> outcomes;  ///< Of the forks that this node has made so far.
    /// Imports a graph that the node holds, on values for its inputs, and gives its outputs.
    std::function<Values(const GraphProto&, const Values&)> import;
    /// The narrow type of the value of that name, if it has one.
    std::function<std::optional<NarrowType>(const std::string&)> narrow_type;
  };

  NodeView(Context context, const NodeProto& proto, std::vector<std::optional<Value>> operands)
      : context_(std::move(context)),
        proto_(proto),
        operands_(std::move(operands)),
        narrow_result_(narrow_type(0)) {}

  [[nodiscard]] Graph& graph() const { return context_.graph; }
  [[nodiscard]] KnownValues& known() const { return context_.known; }
  [[nodiscard]] int64_t opset() const { return context_.opset; }
  [[nodiscard]] BadIds bad_ids() const { return context_.bad_ids; }
  [[nodiscard]] int output_count() const { return static_cast<int>(proto_.outputs.size()); }
  [[nodiscard]] bool wants(size_t output) const {
    return output < proto_.outputs.size() && !proto_.outputs[output].empty();
  }

  [[nodiscard]] std::optional<Value> optional(size_t operand) const {
    return has(operand) ? std::optional((*this)[operand]) : std::nullopt;
  }
  [[nodiscard]] bool has(size_t operand) const {
    return operand < operands_.size() && operands_[operand];
  }
  Value operator[](size_t operand) const;
  /// From `first` up to the last that is present.
  [[nodiscard]] Values operands(size_t first = 0) const { return tensors(any_operands(first)); }
  /// The same for a rule that also takes sequences and optionals.
  [[nodiscard]] Values any_operands(size_t first = 0) const;
  /// Refuses values among which is one of those.
  [[nodiscard]] Values tensors(Values values) const;
  [[nodiscard]] NonTensors& non_tensors() const { return context_.non_tensors; }
  [[nodiscard]] const Sequence& sequence(size_t operand) const;

  /// Whether `condition` holds on the path that is being imported. It forks if that is open.
  bool decide(Value condition);
  [[nodiscard]] bool is_on_one_path() const { return !context_.outcomes.empty(); }

  [[nodiscard]] std::optional<NarrowType> narrow_type(size_t operand) const {
    return has(operand) ? context_.narrow_type(proto_.inputs[operand]) : std::nullopt;
  }
  /// That of the results. Most ops that take narrow types only move elements, so it starts as that
  /// of operand 0.
  std::optional<NarrowType>& narrow_result() { return narrow_result_; }

  // Operands that decide a shape. Dims and sizes may be symbolic; sizes that are data must not be
  // negative.
  [[nodiscard]] Shape dims(size_t operand) const;
  [[nodiscard]] Shape sizes(size_t operand) const;
  [[nodiscard]] Dim size(size_t operand) const;
  [[nodiscard]] Array constant(size_t operand) const { return known().constant((*this)[operand]); }

  // Lists that older opsets give as an attribute, and newer ones as an operand.
  std::optional<Shape> list(const std::string& attribute, size_t operand);
  std::optional<std::vector<int64_t>> fixed_list(const std::string& attribute, size_t operand);

  template <typename T>
  std::optional<T> find(const std::string& name) {
    const auto found = proto_.attributes.find(name);
    if (found == proto_.attributes.end()) return std::nullopt;
    asked_.insert(name);
    require(std::holds_alternative<T>(found->second), "attribute {:?} has the wrong type", name);
    return std::get<T>(found->second);
  }
  template <typename T>
  T get(const std::string& name) {
    const std::optional<T> value = find<T>(name);
    if (!value) fail("attribute {:?} is missing", name);
    return *value;
  }
  int64_t integer(const std::string& name, int64_t fallback) {
    return find<int64_t>(name).value_or(fallback);
  }
  bool flag(const std::string& name, bool fallback = false) {
    return integer(name, fallback ? 1 : 0) != 0;
  }
  double number(const std::string& name, double fallback) {
    return find<double>(name).value_or(fallback);
  }
  /// One of `choices`, the first by default.
  std::string choice(const std::string& name, const std::vector<std::string>& choices);
  /// The attribute "axis", of operand 0.
  int axis(int64_t fallback) {
    return normalize_axis(integer("axis", fallback), (*this)[0].rank());
  }
  /// A tensor attribute as a constant of the graph. Its type becomes that of the results.
  std::optional<Value> tensor_value(const std::string& name);
  /// The outputs of the graph in an attribute, on `inputs`.
  Values call(const std::string& name, const Values& inputs);
  /// All that have not been asked for, for an op that has ONNX's attributes.
  Attrs attrs();
  /// For attributes that cannot matter to the types that we support.
  void ignore(const std::set<std::string>& names) { asked_.insert(names.begin(), names.end()); }

  void require_all_attributes_read() const;

 private:
  Context context_;
  const NodeProto& proto_;
  std::vector<std::optional<Value>> operands_;
  std::set<std::string> asked_;
  size_t decided_ = 0;
  std::optional<NarrowType> narrow_result_;
};

}  // namespace fusewright::onnx
