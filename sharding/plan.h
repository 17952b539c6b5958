// Decides where each tensor of a graph lies, and what passes between the ranks. It needs no MPI.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/sharding/rules/placement.h>

namespace fusewright::sharding {

inline constexpr int max_ranks = 1 << 16;

/// What the cost model takes one rank to be. Times are in seconds, and sizes in bytes.
struct Machine {
  double latency = 5e-6;
  double bandwidth = 5e9;
  double flops = 5e10;
  double memory_bandwidth = 1e10;
};

struct ShardOptions {
  int ranks = 1;
  /// For inputs, weights, outputs and other values, by name. A `*` in a name stands for any text.
  /// The planner chooses for all the rest.
  std::map<std::string, Placement> placed;
  /// The most bytes of weights and other tensors that a rank may hold, if there is a limit.
  std::optional<int64_t> memory;
  /// A rank passes and gets only its own part of an input or an output that is placed. Otherwise
  /// every rank has all of each.
  bool local_ports = false;
  Dim::Bindings dims;  ///< Symbols to fix. A plan that leaves one free holds for all its values.
  Machine machine;
};

/// A placement for each operand and each result of one node.
struct Choice {
  /// What a rank runs.
  enum Method : uint8_t {
    plain,      ///< The op.
    rewritten,  ///< The op's `sharded` method.
    halo,       ///< The op, on runs that overlap. It keeps its own run of the results.
    segmented,  ///< The op's associative reducer over its run, and the rest after an all-gather.
  };
  Placements inputs, outputs;
  Method method = plain;
  int64_t reach = 0;               ///< Of `halo`: how many results it computes before its own.
  std::vector<TensorType> totals;  ///< Of `segmented`: what is gathered, a row for each rank.
};

struct Move {
  Value value;
  Placement from, to;

  /// A rank that has all of a tensor takes its own part without asking.
  [[nodiscard]] bool is_collective() const { return from != Placement{}; }
  /// As it is sent. Parts in f16 and bf16 are combined in f32.
  [[nodiscard]] DType dtype() const {
    return from.is_partial() ? widen(value.dtype()) : value.dtype();
  }
};

/// Moves that do not depend on each other. Its collectives are one exchange.
using Round = std::vector<Move>;

struct GraphPlan {
  struct Step {
    std::vector<Round> rounds;  ///< What brings the operands to the placements of `choice`.
    Choice choice;
    bool lacks_rules = false;
    std::vector<GraphPlan> regions;
  };
  std::shared_ptr<const Graph> graph;  ///< Mid-level.
  Dim::Bindings sizes;                 ///< Of a region's symbols, where they are known.
  std::vector<Step> steps;             ///< One for each node, and a last that takes the outputs.
};

/// Of one rank in one call, in bytes. A symbol that is free counts as `typical_extent`.
struct Usage {
  int64_t weights = 0;
  int64_t tensors = 0;  ///< The most of all others at one time, before fusion removes any.
  int64_t sent = 0;     ///< A branch counts both sides, and a loop of unknown length one iteration.
  bool operator==(const Usage&) const = default;
};

struct ShardPlan {
  ShardOptions options;
  GraphPlan main;
  std::vector<Usage> usage;  ///< By rank.
};

/// The plan with the least predicted time, among those that the ops' rules allow. If none fits the
/// memory, the Error names the tensor that takes most.
ShardPlan plan_shards(const Graph& graph, const ShardOptions& options);

/// Each value's placement, each collective, and the memory and the traffic of each rank.
std::string to_string(const ShardPlan& plan);
std::string to_json(const ShardPlan& plan);

/// The graph that `rank` runs, on its own parts of the weights. Nothing of them is read yet.
Graph partition(const ShardPlan& plan, int rank);

}  // namespace fusewright::sharding
