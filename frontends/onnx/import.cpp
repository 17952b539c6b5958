#include <fusewright/frontends/onnx/import.h>

#include <algorithm>
#include <set>
#include <span>

#include <fusewright/dsl/signature.h>
#include <fusewright/frontends/onnx/embedding_bag.h>
#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright {
namespace onnx {
namespace {

constexpr int64_t oldest_opset = 7;

TensorType declared_type(const ValueInfo& info) try {
  require(info.element_type != 0, "it is no tensor");
  if (!info.shape) fail("it has no shape; the rank must be fixed");
  TensorType type{dtype_of(info.element_type)};
  for (const auto& extent : *info.shape) {
    const auto* number = std::get_if<int64_t>(&extent);
    const auto* name = std::get_if<std::string>(&extent);
    if (number != nullptr && *number >= 0) {
      type.shape.emplace_back(*number);
    } else {
      // Exporters write these for any size that they do not know.
      const std::set<std::string> unknown{"", "?", "*", "-1", "None", "none", "null"};
      const bool named = name != nullptr && !unknown.contains(*name);
      type.shape.emplace_back(named ? *name : fmt::format("{}_dim{}", info.name, type.rank()));
    }
  }
  require_within_limits(type);
  return type;
} catch (const Error& error) {
  fail("input {:?}: {}", info.name, error.what());
}

/// Ends the import of a node whose operand or body could not be imported. That has been reported.
struct Lost : std::exception {};

/// A fault in the weights is the file's, not a node's, and ends the import.
struct BadWeights : std::runtime_error {
  using std::runtime_error::runtime_error;
};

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

class Importer {
 public:
  Importer(const ModelProto& model, const ImportOptions& options, const Dim::Bindings& sizes)
      : model_(model), options_(options), sizes_(sizes), known_(graph_, options.bind_if_needed) {}

  Graph run() {
    Scope scope{.graph = model_.graph, .opset = model_.opset};
    add_inputs(scope);
    add_nodes(scope);
    std::vector<std::string> lines;
    lines.reserve(unsupported_.size());
    for (const auto& [op, nodes] : unsupported_) {
      lines.push_back(fmt::format("{} is not supported: {}", op, fmt::join(nodes, ", ")));
    }
    lines = joined(lines, problems_);
    if (lines.size() == 1) fail("{}", lines[0]);
    require(lines.empty(), "\n  {}", fmt::join(lines, "\n  "));

    graph_.name_next({});
    const Values outputs = outputs_of(scope);
    for (const ValueInfo& output : model_.graph.outputs) {
      const Value value = outputs[graph_.outputs().size()];
      require(output.element_type == 0 || dtype_of(output.element_type) == value.dtype(),
              "output {:?} is {}, which is not its declared element type", output.name,
              value.type());
      graph_.output(output.name, value);
    }
    return std::move(graph_);
  }

 private:
  void add_inputs(Scope& scope) {
    Signature declared;
    for (const ValueInfo& input : model_.graph.inputs) {
      // An input with an initializer is a weight, unless the caller gives it another value.
      const bool is_weight =
          model_.graph.initializers.contains(input.name) && !options_.bind.contains(input.name);
      if (is_weight && options_.bind_if_needed.contains(input.name)) throw MustBind({input.name});
      if (!is_weight) declared.inputs.push_back({input.name, declared_type(input)});
    }
    const Dim::Bindings fixed = bind_symbols(declared, options_.bind, sizes_);
    for (const auto& [name, type] : declared.inputs) {
      const auto bound = options_.bind.find(name);
      define(scope, name,
             bound == options_.bind.end()
                 ? graph_.input(name, {type.dtype, substitute(type.shape, fixed)})
                 : graph_.constant(bound->second, name));
    }
  }

  static void define(Scope& scope, const std::string& name, std::optional<Value> value) {
    require(scope.values.emplace(name, value).second, "two values are named {:?}", name);
  }

  std::optional<Value> lookup(Scope& innermost, const std::string& name) {
    if (name.empty()) return std::nullopt;
    for (Scope* scope = &innermost; scope != nullptr; scope = scope->outer) {
      if (scope->values.contains(name)) return scope->values.at(name);
      if (scope->lost.contains(name)) throw Lost();
      if (!scope->graph.initializers.contains(name)) continue;
      try {
        const auto [weights, narrow] =
            import_tensor(graph_, model_, scope->graph.initializers.at(name), name);
        if (narrow) scope->narrow_types.emplace(name, *narrow);
        return scope->values[name] = weights;
      } catch (const Error& error) {
        throw BadWeights(fmt::format("tensor {:?}: {}", name, error.what()));
      }
    }
    fail("{:?} is used before it is defined", name);
  }

  Values outputs_of(Scope& scope) {
    Values outputs;
    for (const ValueInfo& output : scope.graph.outputs) {
      const std::optional<Value> value = lookup(scope, output.name);
      if (!value) fail("output {:?} is an operand that was left out", output.name);
      outputs.push_back(*value);
    }
    return outputs;
  }

  /// The outputs of a graph inside a node, or of a function.
  Values import_body(Scope scope, const std::vector<std::optional<Value>>& inputs) {
    require_shallow(scope.depth);
    // Up to IR version 3, a body lists its initializers after its inputs.
    const auto is_weight = [&](const ValueInfo& input) {
      return scope.graph.initializers.contains(input.name);
    };
    require(
        inputs.size() <= scope.graph.inputs.size() &&
            std::ranges::all_of(std::span(scope.graph.inputs).subspan(inputs.size()), is_weight),
        "its body takes {} values but is given {}", scope.graph.inputs.size(), inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) define(scope, scope.graph.inputs[i].name, inputs[i]);
    add_nodes(scope);
    return outputs_of(scope);
  }

  Values call_function(const Scope& caller, const NodeProto& proto, const std::string& name,
                       std::vector<std::optional<Value>> operands) {
    const FunctionProto& function = model_.functions.at({proto.op(), proto.overload});
    Scope scope{function.body,    nullptr,    function.opset == 0 ? model_.opset : function.opset,
                caller.depth + 1, name + "/", proto.attributes};
    scope.attributes.insert(function.defaults.begin(), function.defaults.end());
    operands.resize(std::max(operands.size(), function.body.inputs.size()));
    return import_body(std::move(scope), operands);
  }

  static std::string name_of(const Scope& scope, const NodeProto& proto) {
    const auto position = &proto - scope.graph.nodes.data();
    return scope.prefix +
           (proto.name.empty() ? fmt::format("{}_{}", proto.op_type, position) : proto.name);
  }

  /// Notes the node if it has no rule.
  bool is_supported(const Scope& scope, const NodeProto& proto) {
    if (rules_.contains(proto.op()) || model_.functions.contains({proto.op(), proto.overload})) {
      return true;
    }
    const std::string name = fmt::format("{:?}", name_of(scope, proto));
    if (listed_.emplace(proto.op(), name).second) unsupported_[proto.op()].push_back(name);
    return false;
  }

  /// Looks for unsupported nodes in the graphs of a node that cannot be imported.
  void survey(const Scope& scope, const NodeProto& proto) {
    for (const GraphProto* graph : proto.graphs()) {
      const Scope inner{.graph = *graph, .prefix = scope.prefix};
      for (const NodeProto& node : graph->nodes) {
        is_supported(inner, node);
        survey(inner, node);
      }
    }
  }

  void add_nodes(Scope& scope) {
    for (const NodeProto& proto : scope.graph.nodes) {
      require_few_nodes(++nodes_);  // Graphs that are passed to functions were counted only once.
      const std::string name = name_of(scope, proto);
      try {
        if (!is_supported(scope, proto)) throw Lost();
        add_node(scope, with_attributes_of(scope, proto), name);
        continue;
      } catch (const Lost&) {
        survey(scope, proto);
      } catch (const Error& error) {
        if (nodes_ > max_nodes) throw;
        const std::string message = error.what();
        const bool names_node = message.find(fmt::format(" {:?}: ", name)) != std::string::npos;
        problems_.push_back(names_node ? message
                                       : fmt::format("{} {:?}: {}", proto.op(), name, message));
      }
      scope.lost.insert(proto.outputs.begin(), proto.outputs.end());
    }
  }

  /// A reference to an attribute that the call lacks leaves the node without it.
  static NodeProto with_attributes_of(const Scope& scope, const NodeProto& proto) {
    NodeProto resolved = proto;
    for (const auto& [name, attribute] : proto.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr) continue;
      resolved.attributes.erase(name);
      if (scope.attributes.contains(reference->name)) {
        resolved.attributes[name] = scope.attributes.at(reference->name);
      }
    }
    return resolved;
  }

  Values apply_rule(Scope& scope, const NodeProto& proto, const std::string& name,
                    const std::vector<std::optional<Value>>& operands) {
    require(!proto.domain.empty() || scope.opset >= oldest_opset,
            "the model has opset {}, and the oldest supported is {}", scope.opset, oldest_opset);
    const auto import = [&](const GraphProto& body, const Values& inputs) {
      Values outputs =
          import_body({body, &scope, scope.opset, scope.depth + 1, scope.prefix, scope.attributes},
                      {inputs.begin(), inputs.end()});
      graph_.name_next(name);
      return outputs;
    };
    const auto narrow_type = [&](const std::string& value) -> std::optional<NarrowType> {
      const Scope* owner = &scope;
      while (!owner->values.contains(value)) owner = owner->outer;
      const auto found = owner->narrow_types.find(value);
      return found == owner->narrow_types.end() ? std::nullopt : std::optional(found->second);
    };
    NodeView view({model_, scope.opset, options_.bad_ids, graph_, known_, import, narrow_type},
                  proto, operands);
    Values results = rules_.at(proto.op())(view);
    view.require_all_attributes_read();
    for (size_t i = 0; i < std::min(results.size(), proto.outputs.size()); ++i) {
      const std::optional<NarrowType>& narrow = view.narrow_result();
      if (narrow && results[i].dtype() == narrow->held_as)
        scope.narrow_types.emplace(proto.outputs[i], *narrow);
    }
    return results;
  }

  void add_node(Scope& scope, const NodeProto& proto, const std::string& name) {
    std::vector<std::optional<Value>> operands;
    operands.reserve(proto.inputs.size());
    graph_.name_next(name);
    for (const std::string& input : proto.inputs) operands.push_back(lookup(scope, input));
    const auto first_new = std::ssize(graph_.nodes());
    const Values results = rules_.contains(proto.op())
                               ? apply_rule(scope, proto, name, operands)
                               : call_function(scope, proto, name, operands);
    for (size_t i = 0; i < proto.outputs.size(); ++i) {
      if (proto.outputs[i].empty()) continue;
      require(i < results.size(), "it has {} outputs but the op gives {}", proto.outputs.size(),
              results.size());
      const Value result = known_.folded(results[i]);
      if (result.node().id >= first_new) graph_.set_label(result, proto.outputs[i]);
      define(scope, proto.outputs[i], result);
    }
  }

  const ModelProto& model_;
  const ImportOptions& options_;
  const Dim::Bindings& sizes_;
  const Rules rules_ = import_rules();
  Graph graph_;
  KnownValues known_;
  int64_t nodes_ = 0;
  std::map<std::string, std::vector<std::string>> unsupported_;
  std::set<std::pair<std::string, std::string>> listed_;  // the same, to look up
  std::vector<std::string> problems_;
};

}  // namespace
}  // namespace onnx

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  onnx::ModelProto model = onnx::read_model(path);
  try {
    onnx::recognise_embedding_bags(model);
    Dim::Bindings sizes;
    for (ImportOptions attempt = options;;) {
      try {
        Graph graph = onnx::Importer(model, attempt, sizes).run();
        for (const auto& [file, mapped] : model.external) {
          if (options.external_files != nullptr) options.external_files->insert(file);
        }
        return graph;
      } catch (const onnx::MustFix& needed) {
        sizes.emplace(needed.symbol, needed.size);
      } catch (const onnx::MustBind& needed) {
        for (const std::string& name : needed.inputs) {
          attempt.bind.emplace(name, options.bind_if_needed.at(name));
        }
      }
    }
  } catch (const std::runtime_error& error) {
    const std::string_view cause = error.what();
    fail("cannot import {:?}:{}{}", path.string(), cause.starts_with('\n') ? "" : " ", cause);
  }
}

std::vector<std::string> onnx_op_types() {
  std::vector<std::string> types;
  for (const auto& [type, rule] : onnx::import_rules()) {
    if (type != onnx::pooled_lookup_op) types.push_back(type);
  }
  return types;
}

}  // namespace fusewright
