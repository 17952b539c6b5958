#include <fusewright/frontends/onnx/import.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/reference.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/dsl/signature.h>
#include <fusewright/dsl/symbolic.h>
#include <fusewright/frontends/onnx/node_view.h>
#include <fusewright/frontends/onnx/tensor_proto.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace onnx {
namespace {

constexpr int64_t oldest_opset = 7;
constexpr int64_t max_shape_elements = 64;

/// Ends an import that must begin again with these inputs fixed.
struct MustBind : std::exception {
  explicit MustBind(std::vector<std::string> names) : inputs(std::move(names)) {}
  std::vector<std::string> inputs;
};

bool is_small(const TensorType& type) {
  return is_constant(type.shape) && product(type.shape).value() <= max_shape_elements;
}

Elements elements_of(const Array& array) {
  Elements elements;
  for (int64_t i = 0; i < array.size(); ++i) elements.emplace_back(array.integer(i));
  return elements;
}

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
      const bool named = name != nullptr && !name->empty() && *name != "?";
      type.shape.emplace_back(named ? *name : fmt::format("{}_dim{}", info.name, type.rank()));
    }
  }
  return type;
} catch (const Error& error) {
  fail("input {:?}: {}", info.name, error.what());
}

class Importer {
 public:
  Importer(const ModelProto& model, const ImportOptions& options)
      : model_(model), options_(options) {}

  Graph run() {
    add_inputs();
    for (size_t i = 0; i < model_.nodes.size(); ++i) add_node(model_.nodes[i], i);
    std::vector<std::string> lines;
    lines.reserve(unsupported_.size());
    for (const auto& [op, nodes] : unsupported_) {
      lines.push_back(fmt::format("{} is not supported: {}", op, fmt::join(nodes, ", ")));
    }
    lines = joined(lines, problems_);
    if (lines.size() == 1) fail("{}", lines[0]);
    require(lines.empty(), "\n  {}", fmt::join(lines, "\n  "));

    graph_.name_next({});
    for (const ValueInfo& output : model_.outputs) {
      const Value value = lookup(output.name);
      require(output.element_type == 0 || dtype_of(output.element_type) == value.dtype(),
              "output {:?} is {}, which is not its declared element type", output.name,
              value.type());
      graph_.output(output.name, value);
    }
    return std::move(graph_);
  }

 private:
  void add_inputs() {
    Signature declared;
    for (const ValueInfo& input : model_.inputs) {
      // An input with an initializer is a weight, unless the caller gives it another value.
      const bool is_weight =
          model_.initializers.contains(input.name) && !options_.bind.contains(input.name);
      if (is_weight && options_.bind_if_needed.contains(input.name)) throw MustBind({input.name});
      if (!is_weight) declared.inputs.push_back({input.name, declared_type(input)});
    }
    const Dim::Bindings fixed = bind_symbols(declared, options_.bind);
    for (const auto& [name, type] : declared.inputs) {
      const auto bound = options_.bind.find(name);
      define(name, bound == options_.bind.end()
                       ? graph_.input(name, {type.dtype, substitute(type.shape, fixed)})
                       : graph_.constant(bound->second, name));
    }
  }

  void define(const std::string& name, Value value) {
    require(values_.emplace(name, value).second, "two values are named {:?}", name);
  }

  Value lookup(const std::string& name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    const auto initializer = model_.initializers.find(name);
    require(initializer != model_.initializers.end(), "{:?} is used before it is defined", name);
    try {
      define(name, graph_.constant(
                       decode(initializer->second, model_.file, model_.path.parent_path()), name));
    } catch (const Error& error) {
      fail("tensor {:?}: {}", name, error.what());
    }
    return values_.at(name);
  }

  void add_node(const NodeProto& proto, size_t position) {
    const std::string op =
        proto.domain.empty() ? proto.op_type : proto.domain + "::" + proto.op_type;
    const std::string name =
        proto.name.empty() ? fmt::format("{}_{}", proto.op_type, position) : proto.name;
    const auto rule = rules_.find(op);
    const auto is_lost = [&](const std::string& input) {
      return !input.empty() && lost_.contains(input);
    };
    if (rule == rules_.end()) {
      unsupported_[op].push_back(fmt::format("{:?}", name));
    } else if (std::ranges::none_of(proto.inputs, is_lost)) {
      // A fault in the weights is the file's, not this node's, and ends the import.
      for (const std::string& input : proto.inputs) {
        if (model_.initializers.contains(input)) lookup(input);
      }
      try {
        return apply(rule->second, proto, name);
      } catch (const Error& error) {
        const std::string message = error.what();
        const bool names_node = message.find(fmt::format(" {:?}: ", name)) != std::string::npos;
        problems_.push_back(names_node ? message : fmt::format("{} {:?}: {}", op, name, message));
      }
    }
    lost_.insert(proto.outputs.begin(), proto.outputs.end());
  }

  void apply(const Rule& rule, const NodeProto& proto, const std::string& name) {
    require(!proto.domain.empty() || model_.opset >= oldest_opset,
            "the model has opset {}, and the oldest supported is {}", model_.opset, oldest_opset);
    std::vector<std::optional<Value>> operands;
    operands.reserve(proto.inputs.size());
    for (const std::string& input : proto.inputs) {
      operands.push_back(input.empty() ? std::nullopt : std::optional(lookup(input)));
    }
    const auto first_new = std::ssize(graph_.nodes());
    graph_.name_next(name);
    NodeView view(model_, proto, graph_, operands, [&](Value value) { return resolve(value); });
    const std::vector<Value> results = rule(view);
    view.require_all_attributes_read();
    require(proto.outputs.size() <= results.size(), "it has {} outputs but the op gives {}",
            proto.outputs.size(), results.size());

    for (auto id = first_new; id < std::ssize(graph_.nodes()); ++id) evaluate(graph_.nodes()[id]);
    for (size_t i = 0; i < proto.outputs.size(); ++i) {
      if (proto.outputs[i].empty()) continue;
      const Value result = folded(results[i]);
      if (result.node().id >= first_new) graph_.set_label(result, proto.outputs[i]);
      define(proto.outputs[i], result);
    }
  }

  [[nodiscard]] std::optional<Elements> known(Value value) const {
    if (is_float(value.dtype()) || !is_small(value.type())) return std::nullopt;
    if (const auto& constant = value.node().constant) return elements_of(*constant);
    const auto found = known_.find(value);
    return found == known_.end() ? std::nullopt : std::optional(found->second);
  }

  void evaluate(const Node& node) {
    if (node.op == nullptr || !std::ranges::all_of(node.types, is_small)) return;
    std::vector<Elements> operands;
    for (const Value& operand : node.operands) {
      const std::optional<Elements> elements = known(operand);
      if (!elements) return;
      operands.push_back(*elements);
    }
    if (const auto results = evaluate_symbolically(node, operands)) {
      for (const Value& result : node.results()) known_[result] = (*results)[result.index()];
    }
  }

  /// A value whose elements are known needs none of the nodes that led to it.
  Value folded(Value value) {
    const std::optional<Elements> elements = known(value);
    if (!elements || value.node().constant) return value;
    if (!is_constant(*elements)) {
      value = reshape(cast(extents(graph_, *elements), value.dtype()), value.shape());
      known_[value] = *elements;
      return value;
    }
    Array array(value.type());
    for (int64_t i = 0; i < array.size(); ++i) array.set_integer(i, (*elements)[i].value());
    return graph_.constant(array);
  }

  Shape resolve(Value value) {
    if (const std::optional<Elements> elements = known(value)) return *elements;
    require(is_integer(value.dtype()) && value.rank() <= 1,
            "{:?} is {} but must be a list of integers", value.label(), value.type());
    if (const auto& constant = value.node().constant) return elements_of(*constant);
    const Graph source = extract(graph_, {value});
    std::vector<std::string> inputs;
    for (const Value& input : source.inputs()) {
      require(is_small(input.type()) || options_.bind_if_needed.contains(input.label()),
              "a shape depends on the data in input {:?}, which is not supported", input.label());
      require(options_.bind_if_needed.contains(input.label()),
              "a shape depends on the value of input {:?}; give it with --bind {}=FILE",
              input.label(), input.label());
      inputs.push_back(input.label());
    }
    if (!inputs.empty()) throw MustBind(inputs);
    const std::vector<bool> needed = needed_by(graph_, {value});
    for (const auto& [part, elements] : known_) {
      require(!needed[part.node().id] || is_constant(elements),
              "{:?} is a function of {} that a dim cannot express", value.label(), elements);
    }
    return elements_of(evaluate_reference(source, {})[0]);
  }

  const ModelProto& model_;
  const ImportOptions& options_;
  const std::map<std::string, Rule> rules_ = import_rules();
  Graph graph_;
  std::map<std::string, Value> values_;
  std::map<Value, Elements> known_;
  std::set<std::string> lost_;  // the outputs of nodes that could not be imported
  std::map<std::string, std::vector<std::string>> unsupported_;
  std::vector<std::string> problems_;
};

}  // namespace
}  // namespace onnx

Graph import_onnx(const std::filesystem::path& path, const ImportOptions& options) {
  const onnx::ModelProto model = onnx::read_model(path);
  for (ImportOptions attempt = options;;) {
    try {
      return onnx::Importer(model, attempt).run();
    } catch (const onnx::MustBind& needed) {
      for (const std::string& name : needed.inputs) {
        attempt.bind.emplace(name, options.bind_if_needed.at(name));
      }
    } catch (const Error& error) {
      const std::string_view cause = error.what();
      fail("cannot import {:?}:{}{}", path.string(), cause.starts_with('\n') ? "" : " ", cause);
    }
  }
}

}  // namespace fusewright
