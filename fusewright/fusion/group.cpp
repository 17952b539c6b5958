// Two sweeps. Forwards, each elementwise node joins the groups of its operands, which gives the
// elementwise DAGs and the epilogues. Backwards, a group without an anchor dissolves into the group
// that consumes it, which gives the prologues and gather-concat.
#include <fusewright/fusion/group.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <fusewright/fusion/rules.h>

namespace fusewright {
namespace {

/// Node ids, so that iteration follows the graph's order.
using Members = std::set<int>;

class Grouper {
 public:
  Grouper(const Graph& graph, const FusionOptions& options)
      : graph_(graph),
        options_(options),
        users_(graph.nodes().size()),
        homes_(graph.nodes().size()),
        clusters_(graph.nodes().size()) {
    for (const Node& node : graph.nodes()) {
      if (node.op == nullptr) continue;
      for (const Node* earlier : node.prerequisites()) users_[earlier->id].insert(node.id);
      homes_[node.id] = {node.id};
      clusters_[node.id] = {node.id};
    }
    for (const GraphOutput& output : graph.outputs()) results_.insert(storage_of(output.value));
  }

  Grouping run() {
    if (options_.enable_fusion) {
      for (const Node& node : graph_.nodes()) join_operands(node);
      const std::vector<int> order = running_order();
      for (const int cluster : std::views::reverse(order)) dissolve_into_consumers(cluster);
    }
    return collect();
  }

 private:
  [[nodiscard]] const Node& node(int id) const { return graph_.nodes()[id]; }

  [[nodiscard]] std::vector<const Node*> nodes_of(const Members& members) const {
    std::vector<const Node*> nodes;
    for (const int id : members) nodes.push_back(&node(id));
    return nodes;
  }

  /// The clusters that `cluster` reads from.
  [[nodiscard]] std::set<int> sources_of(int cluster) const {
    std::set<int> sources;
    for (const int id : clusters_[cluster]) {
      for (const Node* earlier : node(id).prerequisites()) {
        if (!clusters_[cluster].contains(earlier->id)) {
          sources.insert(homes_[earlier->id].begin(), homes_[earlier->id].end());
        }
      }
    }
    return sources;
  }

  /// Whether `to` depends on `from` by way of a third cluster.
  [[nodiscard]] bool reaches_indirectly(int from, int to) const {
    std::set<int> seen{from, to};
    std::vector<int> open{from};
    while (!open.empty()) {
      const int cluster = open.back();
      open.pop_back();
      for (const int id : clusters_[cluster]) {
        for (const int user : users_[id]) {
          // Later nodes are still alone, and cannot lead back.
          if (user > visiting_) break;
          const int next = *homes_[user].begin();
          if (next == to && cluster != from) return true;
          if (seen.insert(next).second) open.push_back(next);
        }
      }
    }
    return false;
  }

  void join_operands(const Node& consumer) {
    if (consumer.op == nullptr || !is_pointwise(consumer)) return;
    visiting_ = consumer.id;
    for (const Value& operand : consumer.operands) {
      const Node& producer = operand.node();
      if (producer.op == nullptr || !(is_pointwise(producer) || is_anchor(producer))) continue;
      const int from = *homes_[producer.id].begin();
      const int to = *homes_[consumer.id].begin();
      if (from == to) continue;
      Members both = clusters_[from];
      both.insert(clusters_[to].begin(), clusters_[to].end());
      std::optional<std::string> reason = refuse_merge(nodes_of(both), options_);
      if (!reason && (reaches_indirectly(from, to) || reaches_indirectly(to, from))) {
        reason = "a path between them runs through another kernel, so fusing would make a cycle";
      }
      reason ? refuse(producer, consumer, *reason) : move(from, {to});
    }
  }

  void dissolve_into_consumers(int cluster) {
    const std::vector<const Node*> producers = nodes_of(clusters_[cluster]);
    if (std::ranges::any_of(producers, [](const Node* n) { return is_anchor(*n); })) return;
    std::set<int> consumers;
    std::vector<std::pair<const Node*, const Node*>> edges;
    bool is_result = false;
    for (const Node* producer : producers) {
      for (const Value& value : producer->results()) is_result |= results_.contains(value);
      for (const int user : users_[producer->id]) {
        if (clusters_[cluster].contains(user)) continue;
        consumers.insert(homes_[user].begin(), homes_[user].end());
        edges.emplace_back(producer, &node(user));
      }
    }
    std::optional<std::string> reason;
    if (is_result) {
      reason = "the value is an output of the graph, so it is stored in any case";
    } else if (consumers.size() > 1 && !is_free(*producers[0])) {
      reason = fmt::format("{} kernels use the value, so it is computed once and stored",
                           consumers.size());
    }
    for (const int consumer : consumers) {
      if (!reason) reason = refuse_prologue(producers, nodes_of(clusters_[consumer]), options_);
    }
    if (!reason && !consumers.empty()) move(cluster, consumers);
    for (const auto& [producer, consumer] : edges) {
      if (reason) refuse(*producer, *consumer, *reason);
    }
  }

  void move(int from, const std::set<int>& targets) {
    for (const int id : clusters_[from]) homes_[id] = targets;
    for (const int to : targets) {
      clusters_[to].insert(clusters_[from].begin(), clusters_[from].end());
    }
    clusters_[from].clear();
  }

  /// The first reason for an edge is the most specific one.
  void refuse(const Node& producer, const Node& consumer, const std::string& reason) {
    reasons_.try_emplace({producer.id, consumer.id}, reason);
  }

  /// Topological, and otherwise in the graph's order.
  [[nodiscard]] std::vector<int> running_order() const {
    std::vector<std::vector<int>> waiters(clusters_.size());
    std::vector<size_t> awaited(clusters_.size());
    std::set<int> ready;
    for (int cluster = 0; cluster < std::ssize(clusters_); ++cluster) {
      const std::set<int> sources = sources_of(cluster);
      for (const int source : sources) waiters[source].push_back(cluster);
      awaited[cluster] = sources.size();
      if (sources.empty() && !clusters_[cluster].empty()) ready.insert(cluster);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.extract(ready.begin()).value());
      for (const int waiter : waiters[order.back()]) {
        if (--awaited[waiter] == 0) ready.insert(waiter);
      }
    }
    ensure(std::ranges::all_of(awaited, [](size_t n) { return n == 0; }),
           "the groups form a cycle");
    return order;
  }

  /// A view of a value that is in memory is read from that memory, not computed.
  [[nodiscard]] Group without_leading_views(const Members& members) const {
    Group group;
    for (const Node* member : nodes_of(members)) {
      const auto outside = [&](Value value) {
        return std::ranges::count(group.nodes, &value.node()) == 0;
      };
      if (member->is_view() && outside(member->operands[0])) continue;
      for (const Value& operand : member->operands) {
        if (outside(operand) && std::ranges::count(group.inputs, operand) == 0) {
          group.inputs.push_back(operand);
        }
      }
      group.nodes.push_back(member);
      if (group.anchor == nullptr || !is_anchor(*group.anchor)) group.anchor = member;
    }
    return group;
  }

  [[nodiscard]] Grouping collect() const {
    Grouping grouping;
    std::set<Value> stored = results_;
    const std::vector<int> order = running_order();
    for (const int cluster : std::views::reverse(order)) {
      Group group = without_leading_views(clusters_[cluster]);
      for (const Node* member : group.nodes) {
        std::ranges::copy_if(
            member->results(), std::back_inserter(group.outputs),
            [&](Value value) { return stored.erase(value) > 0 || member->control; });
      }
      if (group.anchor != nullptr && group.anchor->control) {
        for (const Region& region : group.anchor->control->regions) {
          group.regions.push_back(Grouper(*region.body, options_).run());
        }
      } else if (group.outputs.empty()) {
        continue;
      }
      for (const Value& input : group.inputs) stored.insert(storage_of(input));
      grouping.groups.push_back(std::move(group));
    }
    std::ranges::reverse(grouping.groups);
    if (options_.enable_fusion) grouping.refusals = list_refusals(grouping.groups);
    return grouping;
  }

  /// One for each edge from a kernel to a kernel.
  [[nodiscard]] std::vector<Refusal> list_refusals(const std::vector<Group>& groups) const {
    std::map<std::pair<int, int>, std::string> crossings;
    for (const Group& group : groups) {
      for (const Node* consumer : group.nodes) {
        for (const Value& operand : consumer->operands) {
          const Node& producer = storage_of(operand).node();
          if (producer.op == nullptr || std::ranges::count(group.inputs, operand) == 0) continue;
          // The reason was recorded for the first node that the value goes to.
          const Node* first = consumer;
          for (Value v = operand; v.node().is_view(); v = v.node().operands[0]) first = &v.node();
          const auto recorded = reasons_.find({producer.id, first->id});
          crossings[{producer.id, consumer->id}] =
              recorded != reasons_.end() ? recorded->second : refuse_epilogue(producer, *first);
        }
      }
    }
    std::vector<Refusal> refusals;
    refusals.reserve(crossings.size());
    for (const auto& [edge, reason] : crossings) {
      refusals.push_back({&node(edge.first), &node(edge.second), reason});
    }
    return refusals;
  }

  const Graph& graph_;
  const FusionOptions& options_;
  std::vector<Members> users_;        // by node
  std::vector<std::set<int>> homes_;  // by node: the clusters that hold it
  std::vector<Members> clusters_;     // by the id of the node that each began with
  std::set<Value> results_;           // where the graph's outputs are stored
  std::map<std::pair<int, int>, std::string> reasons_;
  int visiting_ = 0;
};

}  // namespace

std::vector<std::vector<Value>> Group::outputs_by_shape() const {
  std::vector<std::vector<Value>> sets;
  for (const Value& output : outputs) {
    const auto set =
        std::ranges::find(sets, output.shape(), [](const auto& s) { return s[0].shape(); });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(output);
  }
  return sets;
}

Grouping group(const Graph& graph, const FusionOptions& options) {
  ensure(graph.level() == Graph::Level::mid, "fusion needs a lowered graph");
  return Grouper(graph, options).run();
}

}  // namespace fusewright
