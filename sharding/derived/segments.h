// The sharding rule of an associative reducer. Each rank combines the terms of its own run, the
// ranks gather those totals, and each combines the ones that it needs, in order.
#pragma once

#include <vector>

#include <fusewright/sharding/plan.h>

namespace fusewright::sharding {

/// The way to split the axis of the node's reducer, if it has one, and that axis a constant length.
std::vector<Choice> segmented_choices(const Node& node, int world);

/// The work of one rank under such a choice.
struct Segment {
  const Node& node;
  const Choice& choice;
  int world, rank;

  /// Its row of each of `Choice::totals`.
  [[nodiscard]] std::vector<Value> totals(const std::vector<Value>& operands) const;
  /// Its part of the results, given all the rows.
  [[nodiscard]] std::vector<Value> finish(const std::vector<Value>& operands,
                                          const std::vector<Value>& gathered) const;
};

}  // namespace fusewright::sharding
