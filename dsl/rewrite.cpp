#include <fusewright/dsl/rewrite.h>

#include <algorithm>
#include <map>
#include <ranges>

namespace fusewright {
namespace {

Absorbed absorbed_by(const Node& node, const Dim::Bindings& dims) {
  return {node.absorbed.names, node.absorbed.bytes.substitute(dims)};
}

/// Dims are not substituted inside a region, whose guards need not hold unless it runs.
Node rewrite_control(Node node, const RewriteOptions& options) {
  for (TensorType& type : node.types) type.shape = substitute(type.shape, options.dims);
  Control& control = node.control.value();
  control.trips = control.trips.substitute(options.dims);
  for (Transfer& each : control.transfers) each.shape = substitute(each.shape, options.dims);
  for (Region& region : control.regions) {
    for (auto& [symbol, size] : region.sizes) size = size.substitute(options.dims);
    if (options.regions) region.body = std::make_shared<Graph>(options.regions(*region.body));
  }
  return node;
}

std::vector<Value> keep(Graph& target, const Node& node, const std::vector<Value>& operands,
                        const RewriteOptions& options);

std::vector<Value> inline_body(Graph& target, const Node& fused, const std::vector<Value>& operands,
                               const RewriteOptions& options) {
  const Graph& body = *fused.body;
  const Pin pin{static_cast<int>(target.nodes().size()),
                std::get<std::string>(fused.attrs.at("pattern"))};
  std::map<Value, Value> values;
  for (size_t i = 0; i < operands.size(); ++i) values.emplace(body.inputs()[i], operands[i]);
  for (const Node& node : body.nodes()) {
    if (node.op == nullptr) continue;
    std::vector<Value> mapped;
    mapped.reserve(node.operands.size());
    for (const Value& operand : node.operands) mapped.push_back(values.at(operand));
    const size_t first_new = target.nodes().size();
    target.name_next(node.name);
    const std::vector<Value> made = keep(target, node, mapped, options);
    target.annotate(first_new, absorbed_by(node, options.dims), pin);
    for (const Value& old : node.results()) values.emplace(old, made[old.index()]);
  }
  std::vector<Value> results;
  for (const GraphOutput& output : body.outputs()) results.push_back(values.at(output.value));
  return results;
}

std::vector<Value> keep(Graph& target, const Node& node, const std::vector<Value>& operands,
                        const RewriteOptions& options) {
  if (node.body && target.level() != Graph::Level::high) {
    return inline_body(target, node, operands, options);
  }
  if (node.control) return target.copy(rewrite_control(node, options), operands);
  if (node.constant) return target.copy(node, operands);
  // An op may lower further once it knows the value of an operand.
  const auto is_constant = [](const Value& value) { return value.node().constant.has_value(); };
  const bool unchanged =
      target.level() == node.graph->level() && options.dims.empty() &&
      (node.body || !node.op->lower ||
       std::ranges::equal(operands, node.operands, {}, is_constant, is_constant));
  if (unchanged) return target.copy(node, operands);
  const Attrs attrs = substitute(node.attrs, options.dims);
  // It becomes a constant, whose values hold only for these sizes.
  for (const auto& [name, attr] : operands.empty() ? attrs : Attrs{}) {
    if (attr != node.attrs.at(name)) target.add_literal(to_string(attr));
  }
  return target.apply(*node.op, operands, attrs);
}

/// With `whole`, the graph's guards and its unused inputs carry over too.
Graph rebuild(const Graph& graph, const std::vector<GraphOutput>& outputs,
              const RewriteOptions& options, bool whole) {
  std::vector<Value> roots;
  std::ranges::transform(outputs, std::back_inserter(roots), &GraphOutput::value);
  if (whole && graph.last_collective() != nullptr) roots.emplace_back(*graph.last_collective(), 0);
  const std::vector<bool> needed = needed_by(graph, roots);

  Graph target = graph.successor(options.level);
  for (size_t i = 0; whole && i < graph.literals().size(); ++i)
    target.add_literal(graph.literals()[i]);
  for (State state : whole ? graph.states() : std::vector<State>{}) {
    state.type.shape = substitute(state.type.shape, options.dims);
    state.next_length = state.next_length.substitute(options.dims);
    target.add_state(std::move(state));
  }
  const auto is_needed = [&](const Node* node) { return needed[node->id]; };
  for (const auto& [nonnegative, message] : graph.guards()) {
    if (whole && std::ranges::all_of(graph.definers(nonnegative), is_needed)) {
      target.add_guard({nonnegative.substitute(options.dims), message});
    }
  }
  std::vector<std::vector<Value>> results(graph.nodes().size());
  const auto mapped = [&](const Value& value) { return results[value.node().id][value.index()]; };
  for (const Value& input : graph.inputs()) {
    if (!whole && !needed[input.node().id]) continue;
    results[input.node().id] = {
        target.input(input.label(), {input.dtype(), substitute(input.shape(), options.dims)})};
  }

  for (const Node& node : graph.nodes()) {
    std::vector<Value>& made = results[node.id];
    if (!needed[node.id] || !made.empty()) continue;
    std::vector<Value> operands;
    std::ranges::transform(node.operands, std::back_inserter(operands), mapped);
    const auto first_new = std::ssize(target.nodes());
    target.name_next(node.name);
    if (options.rule) made = options.rule(target, node, operands);
    if (made.empty()) {
      made = keep(target, node, operands, options);
      target.annotate(first_new, absorbed_by(node, options.dims), node.pin);
    }

    for (const Value& old : node.results()) {
      const Value value = mapped(old);
      require(value.dtype() == old.dtype() && (!options.dims.empty() || value.type() == old.type()),
              "{}: it is {} but was rewritten to {}", node.describe(), old.type(), value.type());
      if (value.node().id >= first_new) target.set_label(value, old.label());
    }
  }
  target.name_next({});
  for (const auto& [name, value] : outputs) target.output(name, mapped(value));
  return target;
}

}  // namespace

Graph rewrite(const Graph& graph, const RewriteOptions& options) {
  return rebuild(graph, graph.outputs(), options, true);
}

Graph extract(const Graph& graph, const std::vector<Value>& values) {
  std::vector<GraphOutput> outputs;
  outputs.reserve(values.size());
  for (const Value& value : values) outputs.push_back({value.label(), value});
  return rebuild(graph, outputs, {.level = graph.level()}, false);
}

std::vector<bool> needed_by(const Graph& graph, const std::vector<Value>& roots, int first) {
  std::vector<bool> needed(graph.nodes().size());
  for (const Value& root : roots) needed[root.node().id] = true;
  for (const Node& node : graph.nodes() | std::views::drop(first) | std::views::reverse) {
    if (!needed[node.id]) continue;
    for (const Node* earlier : node.prerequisites()) needed[earlier->id] = true;
  }
  return needed;
}

std::vector<bool> constant_nodes(const Graph& graph) {
  std::vector<bool> constant;
  for (const Node& node : graph.nodes()) {
    const auto is_constant = [&](const Value& operand) { return constant[operand.node().id]; };
    constant.push_back(node.constant || (node.is_operation() && node.symbols().empty() &&
                                         std::ranges::all_of(node.operands, is_constant)));
  }
  return constant;
}

std::set<std::string> free_symbols(const Graph& graph) {
  std::set<std::string> names;
  for (const Node& node : graph.nodes()) {
    if (!node.enclosed) names.merge(node.symbols());
  }
  for (const Guard& guard : graph.guards()) names.merge(guard.nonnegative.symbols());
  std::erase_if(names, [&](const std::string& name) { return !graph.definers(name).empty(); });
  return names;
}

Attrs substitute(Attrs attrs, const Dim::Bindings& bindings) {
  for (auto& [name, attr] : attrs) {
    if (auto* shape = std::get_if<Shape>(&attr)) *shape = substitute(*shape, bindings);
  }
  return attrs;
}

}  // namespace fusewright
