#pragma once

#include <set>
#include <vector>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// The ops of a graph in clusters, which only grow. Each op has one owner, which stores its results
/// if another cluster needs them, and may have copies elsewhere. The clusters are kept in an order
/// in which they can run, which bounds the search for a cycle.
class Clustering {
 public:
  /// The id of the node that it began with.
  using Cluster = int;
  using Clusters = std::vector<Cluster>;

  /// Each op alone.
  explicit Clustering(const Graph& graph);

  [[nodiscard]] Cluster owner(const Node& node) const { return owners_[node.id]; }
  [[nodiscard]] const std::set<int>& members(Cluster cluster) const { return members_[cluster]; }
  [[nodiscard]] const std::vector<const Node*>& users(const Node& node) const {
    return users_[node.id];
  }
  [[nodiscard]] Clusters in_order() const;
  [[nodiscard]] Clusters sources(Cluster cluster) const;
  [[nodiscard]] Clusters consumers(Cluster cluster) const;
  [[nodiscard]] bool holds_graph_output(Cluster cluster) const;

  /// The nodes, inputs and outputs that `merged` would have as one, with a copy of `copied`.
  [[nodiscard]] Group preview(const Clusters& merged, Cluster copied = -1) const;
  /// A cluster on a path between the two, if there is one: merging them would make a cycle.
  [[nodiscard]] std::optional<Cluster> between(Cluster a, Cluster b) const;

  /// Returns the one that remains.
  Cluster merge(Cluster a, Cluster b);
  /// A cluster that nothing needs any more is gone afterwards.
  void copy(Cluster from, const Clusters& targets);

 private:
  [[nodiscard]] bool is_stored(Value value, const Clusters& merged) const;
  /// The clusters that `from` reaches, forwards or backwards, without passing the place of `limit`.
  [[nodiscard]] Clusters reach(Cluster from, Cluster limit) const;

  const Graph& graph_;
  std::vector<std::vector<const Node*>> users_;  // by node
  std::set<Value> graph_outputs_;
  std::vector<Cluster> owners_;           // by node
  std::vector<std::set<Cluster>> homes_;  // by node: the owner, and those that have a copy
  std::vector<std::set<int>> members_;    // by cluster
  std::vector<int> places_;               // by cluster, in the order
};

}  // namespace fusewright
