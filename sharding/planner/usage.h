// What a plan takes of each rank, in bytes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/runtime/distributed/box.h>
#include <fusewright/sharding/plan.h>

namespace fusewright::sharding {

/// A tensor at `sizes`, with any other symbol at its typical value.
runtime::Box box_of(const TensorType& type, const Dim::Bindings& sizes);

/// What `rank` sends to others to take a tensor from one placement to another, and what it gets.
struct Traffic {
  int64_t sent = 0, received = 0;
};
Traffic traffic_of(const runtime::Box& whole, const Placement& from, const Placement& to, int world,
                   int rank);

/// It takes no memory and no time of its own: its consumers read through it.
bool is_virtual(const Node& node);

/// How often the regions of `node` run: once, unless it is a loop whose length is known.
int64_t runs_of(const Node& node, const Dim::Bindings& sizes);

struct Holding {
  std::optional<Value> value;
  Placement placement;
  int64_t bytes = 0;
};

struct Account {
  Usage usage;
  Holding largest;
};

/// By rank.
std::vector<Account> accounts_of(const GraphPlan& plan, int world);

/// For example `1.25 GB`.
std::string bytes_text(double bytes);

}  // namespace fusewright::sharding
