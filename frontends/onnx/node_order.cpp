#include <fusewright/frontends/onnx/node_order.h>

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

namespace fusewright::onnx {

std::vector<std::string_view> names_used(const NodeProto& node) {
  std::vector<std::string_view> used(node.inputs.begin(), node.inputs.end());
  for (const GraphProto* body : node.graphs()) {
    std::unordered_set<std::string_view> own;
    std::vector<std::string_view> inside;
    inside.reserve(body->outputs.size());
    for (const ValueInfo& input : body->inputs) own.insert(input.name);
    for (const auto& [name, tensor] : body->initializers) own.insert(name);
    for (const ValueInfo& output : body->outputs) inside.emplace_back(output.name);
    for (const NodeProto& each : body->nodes) {
      own.insert(each.outputs.begin(), each.outputs.end());
      std::ranges::copy(names_used(each), std::back_inserter(inside));
    }
    std::ranges::copy_if(inside, std::back_inserter(used),
                         [&](std::string_view name) { return !own.contains(name); });
  }
  return used;
}

void sort_nodes(GraphProto& graph) {
  std::unordered_map<std::string_view, size_t> producers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string& name : graph.nodes[i].outputs) producers.try_emplace(name, i);
  }
  producers.erase("");

  // A depth-first search, with a stack of its own since a chain may be a million nodes long.
  std::vector<size_t> order;
  std::vector<bool> seen(graph.nodes.size());
  std::vector<std::pair<size_t, std::vector<std::string_view>>> path;
  const auto enter = [&](size_t node) {
    if (!seen[node]) path.emplace_back(node, names_used(graph.nodes[node]));
    seen[node] = true;
  };
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    for (enter(root); !path.empty();) {
      auto& [node, pending] = path.back();
      if (pending.empty()) {
        order.push_back(node);
        path.pop_back();
        continue;
      }
      const auto producer = producers.find(pending.back());
      pending.pop_back();
      if (producer != producers.end()) enter(producer->second);
    }
  }
  if (std::ranges::is_sorted(order)) return;
  std::vector<NodeProto> sorted;
  sorted.reserve(order.size());
  for (const size_t node : order) sorted.push_back(std::move(graph.nodes[node]));
  graph.nodes = std::move(sorted);
}

}  // namespace fusewright::onnx
