#pragma once

#include <map>
#include <string>

#include <fusewright/sharding/planner/choices.h>
#include <fusewright/sharding/planner/cost.h>

namespace fusewright::sharding {

/// What is settled before the planner chooses.
struct Constraints {
  std::map<const Node*, std::map<int, Placement>> placed;  ///< By node and result.
  std::map<const Node*, int> owners;  ///< The rank that may hold each of these constants whole.
  bool local_ports = false;

  [[nodiscard]] std::optional<Placement> of(Value value) const;
};

/// Gives each node of a mid-level graph one of its choices, and each value a placement in which its
/// users find it, so that the cost is least. Regions are planned in the same way; they take and
/// give replicated tensors, so all ranks agree on conditions and trip counts.
GraphPlan propagate(std::shared_ptr<const Graph> graph, const Constraints& constraints,
                    Choices& choices, const CostModel& costs);

}  // namespace fusewright::sharding
