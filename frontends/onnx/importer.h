#pragma once

#include <span>

#include <fusewright/frontends/onnx/import.h>
#include <fusewright/frontends/onnx/refusals.h>
#include <fusewright/frontends/onnx/rules.h>

namespace fusewright::onnx {

/// The names of one graph, or of one call of a function.
struct Scope {
  const GraphProto& graph;
  Scope* outer = nullptr;  ///< Null in a function, which sees only its inputs.
  int64_t opset = 0;
  int depth = 0;
  std::string prefix;                                  ///< For the names of its nodes.
  AttributeMap attributes;                             ///< Of the call that it lies in.
  std::map<std::string, std::optional<Value>> values;  ///< None for an operand that was left out.
  std::set<std::string> lost;  ///< The outputs of nodes that could not be imported.
  std::map<std::string, NarrowType> narrow_types;
};

/// Ends the import of a node whose operand or body could not be imported. That has been reported.
struct Lost : std::exception {};

/// One attempt to turn a model into a graph.
class Importer {
 public:
  Importer(const ModelProto& model, const ImportOptions& options, const Dim::Bindings& sizes)
      : model_(model), options_(options), sizes_(sizes) {}

  Graph run();

 private:
  using Nodes = std::span<const NodeProto* const>;
  using Operands = std::vector<std::optional<Value>>;
  using Outcomes = std::vector<bool>;

  void add_inputs(Scope& scope);
  static void define(Scope& scope, const std::string& name, std::optional<Value> value);
  std::optional<Value> lookup(Scope& innermost, const std::string& name);
  Values outputs_of(Scope& scope);
  /// The outputs of a graph inside a node, or of a function.
  Values import_body(Scope scope, const Operands& inputs);
  Values call_function(const Scope& caller, const NodeProto& proto, const std::string& name,
                       Operands operands);
  /// Notes the node if it has no rule.
  bool is_supported(const Scope& scope, const NodeProto& proto);
  /// Looks for unsupported nodes in the graphs of a node that cannot be imported.
  void check_bodies(const Scope& scope, const NodeProto& proto);
  void add_all_nodes(Scope& scope);
  /// `outcomes` are those of the first node's forks.
  void add_nodes(Scope& scope, Nodes nodes, const Outcomes& outcomes = {});
  Values apply_rule(Scope& scope, const NodeProto& proto, const std::string& name,
                    const Operands& operands, const Outcomes& outcomes);
  void add_node(Scope& scope, NodeProto proto, const std::string& name, const Outcomes& outcomes);

  // These are in forks.cpp.
  struct Path;
  /// Imports the first node, which has forked, and as many more as it takes. Returns how many in
  /// all.
  size_t add_fork(Scope& scope, Nodes nodes, const Outcomes& outcomes, Value condition);
  Path try_path(Scope scope, Nodes nodes, const Outcomes& outcomes);
  void add_both_paths(Scope& scope, Nodes nodes, const Outcomes& outcomes, Value condition);
  bool assume(Value condition, std::optional<bool> only_valid);

  const ModelProto& model_;
  const ImportOptions& options_;
  const Dim::Bindings& sizes_;
  const Rules rules_ = import_rules();
  Graph graph_;
  KnownValues known_{graph_, options_.bind_if_needed};
  NonTensors non_tensors_{graph_};
  Refusals refusals_;
  Dim::Bindings expected_sizes_;
  int64_t nodes_ = 0;
  bool is_trial_ = false;
};

}  // namespace fusewright::onnx
