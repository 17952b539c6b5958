#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// The elements of a small integer or boolean tensor, in row-major order, as functions of the
/// symbols.
using Elements = std::vector<Dim>;

/// Runs a node's algorithm on such operands, which is how arithmetic on shapes folds into dims for
/// any op. Gives nothing if a step is not signed integer arithmetic, if an index depends on the
/// symbols, or if a check of the data is not sure to pass.
std::optional<std::vector<Elements>> evaluate_symbolically(const Node& node,
                                                           const std::vector<Elements>& operands);

}  // namespace fusewright
