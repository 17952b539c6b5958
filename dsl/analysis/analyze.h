#pragma once

#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

struct Analysis {
  std::vector<TensorType> types;
  std::vector<Guard> guards;
  AccessMap access;
};

/// Derives a node's shape rule and access map, by running its algorithm on placeholders. Nothing is
/// compiled. It needs the node's op, attributes and operands.
Analysis analyze(const Node& node);

/// How a value of a mid-level graph reads the graph's inputs, through all the ops between them.
AccessMap access_of(Value value);

}  // namespace fusewright
