#include <fusewright/frontends/onnx/importer.h>

#include <algorithm>

#include <fusewright/dsl/signature.h>
#include <fusewright/frontends/onnx/old_opsets.h>
#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {
namespace {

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
      const bool named = name != nullptr && !is_unknown_dim(*name);
      type.shape.emplace_back(named ? *name : fmt::format("{}_dim{}", info.name, type.rank()));
    }
  }
  require_within_limits(type);
  return type;
} catch (const Error& error) {
  fail("input {:?}: {}", info.name, error.what());
}

/// A fault in the weights is the file's, not a node's, and ends the import.
struct BadWeights : std::runtime_error {
  using std::runtime_error::runtime_error;
};

std::string node_name(const Scope& scope, const NodeProto& proto) {
  const auto position = &proto - scope.graph.nodes.data();
  return scope.prefix +
         (proto.name.empty() ? fmt::format("{}_{}", proto.op_type, position) : proto.name);
}

/// A reference to an attribute that the call lacks leaves the node without it.
NodeProto with_attributes_of(const Scope& scope, const NodeProto& proto) {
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

}  // namespace

Graph Importer::run() {
  Scope scope{.graph = model_.graph, .opset = model_.opset};
  add_inputs(scope);
  add_all_nodes(scope);
  refusals_.throw_any();

  graph_.name_next({});
  const Values outputs = outputs_of(scope);
  for (const ValueInfo& output : model_.graph.outputs) {
    const Value value = outputs[graph_.outputs().size()];
    require(!non_tensors_.contains(value), "output {:?} is no tensor, which is not supported",
            output.name);
    require(output.element_type == 0 || dtype_of(output.element_type) == value.dtype(),
            "output {:?} is {}, which is not its declared element type", output.name, value.type());
    graph_.output(output.name, value);
  }
  return std::move(graph_);
}

void Importer::add_inputs(Scope& scope) {
  Signature declared;
  for (const ValueInfo& input : model_.graph.inputs) {
    // An input with an initializer is a weight, unless the caller gives it another value.
    const bool is_weight =
        model_.graph.initializers.contains(input.name) && !options_.bind.contains(input.name);
    if (is_weight && options_.bind_if_needed.contains(input.name)) throw MustBind({input.name});
    if (!is_weight) declared.inputs.push_back({input.name, declared_type(input)});
  }
  const Dim::Bindings fixed = bind_symbols(declared, options_.bind, sizes_);
  Feed given = options_.bind_if_needed;
  std::erase_if(given, [&](const auto& entry) {
    return std::ranges::count(declared.inputs, entry.first, &Signature::Port::name) == 0;
  });
  expected_sizes_ = bind_symbols(declared, given);
  expected_sizes_.insert(options_.expected_sizes.begin(), options_.expected_sizes.end());
  for (const auto& [name, type] : declared.inputs) {
    const auto bound = options_.bind.find(name);
    define(scope, name,
           bound == options_.bind.end()
               ? graph_.input(name, {type.dtype, substitute(type.shape, fixed)})
               : graph_.constant(bound->second, name));
  }
}

void Importer::define(Scope& scope, const std::string& name, std::optional<Value> value) {
  require(scope.values.emplace(name, value).second, "two values are named {:?}", name);
}

std::optional<Value> Importer::lookup(Scope& innermost, const std::string& name) {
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

Values Importer::outputs_of(Scope& scope) {
  Values outputs;
  for (const ValueInfo& output : scope.graph.outputs) {
    const std::optional<Value> value = lookup(scope, output.name);
    if (!value) fail("output {:?} is an operand that was left out", output.name);
    outputs.push_back(*value);
  }
  return outputs;
}

Values Importer::import_body(Scope scope, const Operands& inputs) {
  require_shallow(scope.depth);
  // Up to IR version 3, a body lists its initializers after its inputs.
  const auto is_weight = [&](const ValueInfo& input) {
    return scope.graph.initializers.contains(input.name);
  };
  require(inputs.size() <= scope.graph.inputs.size() &&
              std::ranges::all_of(std::span(scope.graph.inputs).subspan(inputs.size()), is_weight),
          "its body takes {} values but is given {}", scope.graph.inputs.size(), inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) define(scope, scope.graph.inputs[i].name, inputs[i]);
  add_all_nodes(scope);
  return outputs_of(scope);
}

Values Importer::call_function(const Scope& caller, const NodeProto& proto, const std::string& name,
                               Operands operands) {
  const FunctionProto& function = model_.functions.at({proto.op(), proto.overload});
  Scope scope{function.body,    nullptr,    function.opset == 0 ? model_.opset : function.opset,
              caller.depth + 1, name + "/", proto.attributes};
  scope.attributes.insert(function.defaults.begin(), function.defaults.end());
  operands.resize(std::max(operands.size(), function.body.inputs.size()));
  return import_body(std::move(scope), operands);
}

bool Importer::is_supported(const Scope& scope, const NodeProto& proto) {
  const bool is_known =
      rules_.contains(proto.op()) || model_.functions.contains({proto.op(), proto.overload});
  if (!is_known) refusals_.add_unsupported(proto.op(), node_name(scope, proto));
  return is_known;
}

void Importer::check_bodies(const Scope& scope, const NodeProto& proto) {
  for (const GraphProto* graph : proto.graphs()) {
    const Scope inner{.graph = *graph, .prefix = scope.prefix};
    for (const NodeProto& node : graph->nodes) {
      is_supported(inner, node);
      check_bodies(inner, node);
    }
  }
}

void Importer::add_all_nodes(Scope& scope) {
  std::vector<const NodeProto*> nodes;
  nodes.reserve(scope.graph.nodes.size());
  for (const NodeProto& node : scope.graph.nodes) nodes.push_back(&node);
  add_nodes(scope, nodes);
}

void Importer::add_nodes(Scope& scope, Nodes nodes, const Outcomes& outcomes) {
  for (size_t i = 0; i < nodes.size(); ++i) {
    require_few_nodes(++nodes_);  // Graphs that are passed to functions were counted only once.
    const NodeProto& proto = *nodes[i];
    const std::string name = node_name(scope, proto);
    const Outcomes own = i == 0 ? outcomes : Outcomes{};
    try {
      if (!is_supported(scope, proto)) throw Lost();
      try {
        add_node(scope, with_attributes_of(scope, proto), name, own);
      } catch (const Fork& fork) {
        i += add_fork(scope, nodes.subspan(i), own, fork.condition) - 1;
      }
      continue;
    } catch (const Lost&) {
      check_bodies(scope, proto);
    } catch (const Error& error) {
      if (nodes_ > max_nodes) throw;
      if (!is_trial_) refusals_.add_problem(proto.op(), name, error.what());
    }
    scope.lost.insert(proto.outputs.begin(), proto.outputs.end());
  }
}

Values Importer::apply_rule(Scope& scope, const NodeProto& proto, const std::string& name,
                            const Operands& operands, const Outcomes& outcomes) {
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
  NodeView view({model_, scope.opset, options_.bad_ids, graph_, known_, non_tensors_, outcomes,
                 import, narrow_type},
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

void Importer::add_node(Scope& scope, NodeProto proto, const std::string& name,
                        const Outcomes& outcomes) {
  Operands operands;
  operands.reserve(proto.inputs.size());
  graph_.name_next(name);
  for (const std::string& input : proto.inputs) operands.push_back(lookup(scope, input));
  const auto first_new = std::ssize(graph_.nodes());
  if (proto.domain.empty() && scope.opset < 7) upgrade_to_opset_7(scope.opset, proto, operands);
  const Values results = rules_.contains(proto.op())
                             ? apply_rule(scope, proto, name, operands, outcomes)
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

}  // namespace fusewright::onnx
