// Control flow, and sizes that depend on data.
//
// A body is a function that adds nodes to the graph as any other code does, and may use every value
// and dim in sight. Its nodes then become a region of the one node that stands for the whole, so
// what it makes is valid only inside it. Fusion works inside a region, never across its border.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

using Values = std::vector<Value>;

/// The i64 in `value`, which has one element, as a dim that is known at run time. It saturates
/// at ±(2^31 - 1).
Dim measure(Value value);
/// The same for an extent: a call fails if it is negative.
Dim measure_extent(Value value);

/// How often the graph has run before in this context, modulo 2^31 - 1. In a branch or a loop, it
/// counts the runs of that body.
Dim count_runs(Graph& graph);

/// The results of `then` if the one bool in `condition` is true, or else those of `otherwise`.
/// Unlike `where`, it runs only one side. The sides must agree in types and ranks; an extent in
/// which they differ becomes a new symbol.
Values branch(Value condition, const std::function<Values()>& then,
              const std::function<Values()>& otherwise);

/// When a loop ends.
struct LoopLimits {
  std::optional<Dim> trips;        ///< The most iterations.
  std::optional<Value> condition;  ///< Whether there is a first.
};

/// What one iteration gives, and what the whole loop does.
struct LoopValues {
  Values state;
  Values collected;  ///< The loop stacks those of all iterations along a new first axis.
  std::optional<Value> condition;  ///< Whether there is another iteration.
};

using LoopBody = std::function<LoopValues(const Dim& iteration, const Values& state)>;

/// Runs `body` on `state`, then on the state that it gave, and so on. The state keeps its types and
/// ranks. An extent that changes becomes a new symbol; to find those, `body` may be called again.
LoopValues loop(Graph& graph, const LoopLimits& limits, const Values& state, const LoopBody& body);

}  // namespace fusewright
