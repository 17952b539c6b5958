#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

struct FusionOptions {
  /// Off, every node that is no view is a kernel of its own.
  bool enable_fusion = true;
  /// The most computing ops in a group. Reindexing is free, and so are the parts of a concat.
  int max_fusion_ops = 10;
};

struct Grouping;

/// Nodes that become one pipeline; or one control node. A node that only reindexes may be in
/// several groups.
struct Group {
  std::vector<const Node*> nodes;  ///< In the graph's order.
  const Node* anchor = nullptr;    ///< The member whose schedule runs.
  std::vector<Value> inputs;       ///< What it reads from memory.
  std::vector<Value> outputs;      ///< What it stores.
  std::vector<Grouping> regions;   ///< Of a control node.

  /// The outputs, divided by shape. Each set is one kernel; only an op whose own results differ in
  /// shape gives more than one.
  [[nodiscard]] std::vector<std::vector<Value>> outputs_by_shape() const;
};

/// A producer and a consumer that were left in different kernels.
struct Refusal {
  const Node* producer;
  const Node* consumer;
  std::string reason;
};

struct Grouping {
  std::vector<Group> groups;  ///< In an order in which they can run.
  std::vector<Refusal> refusals;
};

/// Divides a mid-level graph into groups. It guarantees that a group has at most one node that
/// needs a loop nest of its own, that whatever follows that node reads it one to one, and that no
/// cycle runs through the groups. The result points into `graph`.
Grouping group(const Graph& graph, const FusionOptions& options = {});

}  // namespace fusewright
