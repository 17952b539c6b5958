#include <fusewright/fusion/clustering.h>

#include <algorithm>
#include <numeric>

namespace fusewright {

Clustering::Clustering(const Graph& graph)
    : graph_(graph),
      users_(users_in(graph)),
      owners_(graph.nodes().size(), -1),
      homes_(graph.nodes().size()),
      members_(graph.nodes().size()),
      places_(graph.nodes().size()) {
  std::iota(places_.begin(), places_.end(), 0);
  for (const GraphOutput& output : graph.outputs()) graph_outputs_.insert(output.value);
  for (const Node& node : graph.nodes()) {
    if (node.op == nullptr) continue;
    owners_[node.id] = node.id;
    homes_[node.id] = {node.id};
    members_[node.id] = {node.id};
  }
}

Clustering::Clusters Clustering::in_order() const {
  Clusters all;
  for (Cluster cluster = 0; cluster < std::ssize(members_); ++cluster) {
    if (!members_[cluster].empty()) all.push_back(cluster);
  }
  std::ranges::sort(all, {}, [&](Cluster cluster) { return places_[cluster]; });
  return all;
}

Clustering::Clusters Clustering::sources(Cluster cluster) const {
  std::set<Cluster> found;
  for (const int id : members_[cluster]) {
    for (const Node* earlier : graph_.nodes()[id].prerequisites()) {
      if (earlier->op != nullptr && !homes_[earlier->id].contains(cluster)) {
        found.insert(owners_[earlier->id]);
      }
    }
  }
  return {found.begin(), found.end()};
}

Clustering::Clusters Clustering::consumers(Cluster cluster) const {
  std::set<Cluster> found;
  for (const int id : members_[cluster]) {
    if (owners_[id] != cluster) continue;
    for (const Node* user : users_[id]) {
      for (const Cluster home : homes_[user->id]) {
        if (!homes_[id].contains(home)) found.insert(home);
      }
    }
  }
  return {found.begin(), found.end()};
}

bool Clustering::holds_graph_output(Cluster cluster) const {
  const auto is_output = [&](Value value) { return graph_outputs_.contains(value); };
  return std::ranges::any_of(members_[cluster], [&](int id) {
    return owners_[id] == cluster && std::ranges::any_of(graph_.nodes()[id].results(), is_output);
  });
}

bool Clustering::is_stored(Value value, const Clusters& merged) const {
  const Node& node = value.node();
  if (node.control || graph_outputs_.contains(value)) return true;
  const auto lacks_it = [&](Cluster home) {
    return std::ranges::count(merged, home) == 0 && !homes_[node.id].contains(home);
  };
  return std::ranges::any_of(users_[node.id], [&](const Node* user) {
    return std::ranges::any_of(homes_[user->id], lacks_it) &&
           std::ranges::count(user->operands, value) > 0;
  });
}

Group Clustering::preview(const Clusters& merged, Cluster copied) const {
  std::vector<int> ids;
  for (const Cluster cluster : copied < 0 ? merged : joined(merged, {copied})) {
    std::vector<int> both;
    std::ranges::set_union(ids, members_[cluster], std::back_inserter(both));
    ids = std::move(both);
  }

  Group group;
  const auto is_inside = [&](Value value) {
    return std::ranges::binary_search(group.nodes, value.node().id, {}, &Node::id);
  };
  std::set<Value> inputs;
  std::set<Value> outputs;
  for (const int id : ids) {
    const Node& node = graph_.nodes()[id];
    // A view of a value that is in memory is read from that memory, not computed.
    if (node.is_view() && !is_inside(node.operands[0])) continue;
    for (const Value& operand : node.operands) {
      if (!is_inside(operand) && inputs.insert(operand).second) group.inputs.push_back(operand);
    }
    group.nodes.push_back(&node);
    if (std::ranges::count(merged, owners_[id]) == 0) continue;
    for (const Value& result : node.results()) {
      if (is_stored(result, merged)) outputs.insert(storage_of(result));
    }
  }
  group.outputs.assign(outputs.begin(), outputs.end());
  return group;
}

Clustering::Clusters Clustering::reach(Cluster from, Cluster limit) const {
  const bool forwards = places_[from] < places_[limit];
  Clusters reached{from};
  std::set<Cluster> seen{from, limit};
  for (size_t i = 0; i < reached.size(); ++i) {
    for (const Cluster next : forwards ? consumers(reached[i]) : sources(reached[i])) {
      if ((places_[next] < places_[limit]) == forwards && seen.insert(next).second) {
        reached.push_back(next);
      }
    }
  }
  reached.erase(reached.begin());
  return reached;
}

std::optional<Clustering::Cluster> Clustering::between(Cluster a, Cluster b) const {
  if (places_[a] > places_[b]) std::swap(a, b);
  for (const Cluster next : reach(a, b)) {
    if (std::ranges::binary_search(consumers(next), b)) return next;
  }
  return std::nullopt;
}

Clustering::Cluster Clustering::merge(Cluster a, Cluster b) {
  if (places_[a] > places_[b]) std::swap(a, b);
  // Of the clusters between the two, those that wait for the first must now follow the second, and
  // those that the second waits for must then precede both. They share the places that they had.
  Clusters after = reach(a, b);
  Clusters before = after.empty() ? Clusters{} : reach(b, a);
  for (Clusters* side : {&before, &after}) {
    std::ranges::sort(*side, {}, [&](Cluster cluster) { return places_[cluster]; });
  }
  const Clusters moved = joined(joined(before, {a, b}), after);
  std::vector<int> places = only(places_, moved);
  std::ranges::sort(places);
  for (size_t i = 0; i < moved.size(); ++i) places_[moved[i]] = places[i];

  for (const int id : members_[a]) {
    homes_[id].erase(a);
    homes_[id].insert(b);
    if (owners_[id] == a) owners_[id] = b;
  }
  members_[b].merge(members_[a]);
  members_[a].clear();
  return b;
}

void Clustering::copy(Cluster from, const Clusters& targets) {
  for (const Cluster to : targets) {
    for (const int id : members_[from]) homes_[id].insert(to);
    members_[to].insert(members_[from].begin(), members_[from].end());
  }
  if (holds_graph_output(from) || !consumers(from).empty()) return;
  for (const int id : members_[from]) homes_[id].erase(from);
  members_[from].clear();
}

}  // namespace fusewright
