#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/dsl/processor.h>
#include <fusewright/fusion/options.h>

namespace fusewright {

/// How a group's loops are arranged. An anchor is an op that needs a loop nest of its own.
enum class Nest : uint8_t {
  plain,      ///< No anchor.
  single,     ///< One, with what it reads and what reads it one to one.
  rows,       ///< Reductions along the same rows, and what sweeps those rows.
  siblings,   ///< Products of one operand.
  attention,  ///< A product, reductions along its rows, and a product with the result.
  tiles,      ///< A pointwise convolution, computed a few rows at a time for a depthwise one.
};

struct Grouping;

/// Nodes that become one pipeline; or one control node. A node that is not stored may be in several
/// groups.
struct Group {
  std::vector<const Node*> nodes;  ///< In the graph's order.
  std::vector<Value> inputs;       ///< What it reads from memory.
  std::vector<Value> outputs;      ///< What it stores.
  Nest nest = Nest::plain;
  const Node* anchor = nullptr;  ///< The member whose schedule runs.
  std::string pattern;
  int score = 0;                  ///< Against running each of the model's ops by itself.
  std::vector<Grouping> regions;  ///< Of a control node.
  bool is_in_loop = false;        ///< It is in the body of one, at any depth.

  [[nodiscard]] bool has(Family family) const;
  /// Whether its anchor is a contraction, one of whose operands is likely to have many zeros.
  [[nodiscard]] bool has_sparse_operand() const;
  /// The outputs, divided by shape. Each set is one kernel; only an op whose own results differ in
  /// shape gives more than one.
  [[nodiscard]] std::vector<std::vector<Value>> outputs_by_shape() const;
};

/// A producer and a consumer that were left in different kernels.
struct UnfusedEdge {
  const Node* producer;
  const Node* consumer;
  std::string reason;
};

struct Grouping {
  std::vector<Group> groups;  ///< In an order in which they can run.
  std::vector<UnfusedEdge> unfused_edges;
};

/// Divides a mid-level graph into groups. It guarantees that each has one of the nests above, that
/// pinned nodes are together, and that no cycle runs through the groups. The result points into
/// `graph`. The costs are those of `gpu`, or without one of a CPU.
Grouping group(const Graph& graph, const FusionOptions& options = {},
               const std::optional<Gpu>& gpu = std::nullopt);

}  // namespace fusewright
