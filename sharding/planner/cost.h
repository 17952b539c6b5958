// The predicted seconds of the busiest rank.
#pragma once

#include <fusewright/sharding/planner/usage.h>

namespace fusewright::sharding {

struct CostModel {
  Machine machine;
  int world = 1;
  /// The seconds that it is worth to hold one byte less.
  double memory_price = 0;
  /// Ranks work on their own tables at the same time, so what one owns counts by its share of all
  /// that is owned.
  std::vector<double> shares;

  /// Of running `node` and holding its results. What is `constant` runs at compile time.
  [[nodiscard]] double of_node(const Node& node, const Choice& choice, bool constant,
                               const Dim::Bindings& sizes) const;
  [[nodiscard]] double of_move(const runtime::Box& whole, const Placement& from,
                               const Placement& to) const;

 private:
  [[nodiscard]] double held(const runtime::Box& whole, const Placement& placement) const;
};

}  // namespace fusewright::sharding
