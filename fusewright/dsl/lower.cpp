#include <fusewright/dsl/lower.h>

#include <map>
#include <tuple>

#include <fusewright/dsl/rewrite.h>

namespace fusewright {
namespace {

Graph merge_duplicates(const Graph& graph) {
  using Key = std::tuple<const OpDef*, std::vector<Value>, std::string>;
  std::map<Key, std::vector<Value>> seen;
  const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& operands) {
    if (node.op == nullptr) return std::vector<Value>{};
    std::string attrs;
    for (const auto& [name, attr] : node.attrs) attrs += to_string(attr) + ";";
    std::vector<Value>& results = seen[{node.op, operands, attrs}];
    if (results.empty()) results = target.copy(node, operands);
    return results;
  };
  return rewrite(graph, {.level = graph.level(), .rule = rule});
}

}  // namespace

Graph lower(const Graph& graph, const Dim::Bindings& dims) {
  return merge_duplicates(rewrite(graph, {.level = Graph::Level::mid, .dims = dims}));
}

}  // namespace fusewright
