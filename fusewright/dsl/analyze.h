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

}  // namespace fusewright
