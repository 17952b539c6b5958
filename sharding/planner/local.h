// What one rank computes of one node.
#pragma once

#include <vector>

#include <fusewright/sharding/plan.h>

namespace fusewright::sharding {

/// Adds the work of `rank` under `choice`, on its parts of the operands. It throws if the op does
/// not take those, or does not give the rank's parts of the results.
std::vector<Value> apply_locally(Graph& graph, const Node& node, const Choice& choice,
                                 const std::vector<Value>& operands, int world, int rank);

/// A new input of `graph` for what `rank` holds of each operand.
std::vector<Value> add_local_inputs(Graph& graph, const Node& node, const Choice& choice, int world,
                                    int rank);

Value filled(Graph& graph, const TensorType& type, double value);

}  // namespace fusewright::sharding
