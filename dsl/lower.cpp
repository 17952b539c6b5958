#include <fusewright/dsl/lower.h>

#include <algorithm>
#include <map>
#include <tuple>

#include <fusewright/dsl/rewrite.h>

namespace fusewright {
namespace {

constexpr size_t small_constant_bytes = 64;

/// What decides a node's results, besides its op and operands.
std::string settings_of(const Node& node) {
  if (const std::optional<Array>& data = node.constant) {
    return to_string(data->type()) +
           (data->bytes() <= small_constant_bytes
                ? std::string(static_cast<const char*>(data->data()), data->bytes())
                : data->identity());
  }
  std::string text;
  for (const auto& [name, attr] : node.attrs) text += to_string(attr) + ";";
  return text;
}

/// Constants and broadcasts cost nothing, so each use keeps its own, under its own name.
bool stays_local(const Node& node) {
  return node.constant ||
         (node.only_reindexes() && std::ranges::any_of(node.access.accesses, &Access::repeats));
}

Graph merge_duplicates(const Graph& graph) {
  using Key = std::tuple<const OpDef*, std::vector<Value>, std::string>;
  std::map<Key, std::vector<Value>> firsts;
  std::map<Value, Value> first_of;  // for the duplicates that stay
  const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& operands) {
    if (node.control || node.pin) return std::vector<Value>{};
    std::vector<Value> canonical = operands;
    for (Value& value : canonical) value = first_of.contains(value) ? first_of.at(value) : value;
    std::vector<Value>& first = firsts[{node.op, canonical, settings_of(node)}];
    if (first.empty()) return first = target.copy(node, operands);
    if (!stays_local(node)) return first;
    std::vector<Value> results = target.copy(node, operands);
    for (const Value& result : results) first_of.emplace(result, first[result.index()]);
    return results;
  };
  return rewrite(graph, {.level = graph.level(), .rule = rule});
}

}  // namespace

Graph lower(const Graph& graph, const Dim::Bindings& dims) {
  const auto regions = [](const Graph& body) { return lower(body); };
  const Graph merged = merge_duplicates(
      rewrite(graph, {.level = Graph::Level::mid, .dims = dims, .regions = regions}));
  // The operands of a duplicate may now be dead.
  return rewrite(merged, {.level = Graph::Level::mid});
}

bool can_lower(std::string_view op, const std::vector<TensorType>& operands,
               const Attrs& attrs) try {
  Graph graph(Graph::Level::mid);
  for (const TensorType& type : operands) graph.input(std::to_string(graph.inputs().size()), type);
  graph.apply(find_op(op), graph.inputs(), attrs);
  return true;
} catch (const Error&) {
  return false;
}

bool can_lower(std::string_view op) {
  return std::ranges::count(registered_ops(), op, &OpDef::name) == 1;
}

}  // namespace fusewright
