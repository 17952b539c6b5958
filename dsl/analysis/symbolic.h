#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// The elements of a small tensor of whole numbers, in row-major order, as functions of the
/// symbols.
using Elements = std::vector<Dim>;

/// `value`, if it is a whole number among those that f32 holds without gaps.
std::optional<int64_t> as_exact_integer(double value);

/// Runs a node's algorithm on such operands, which is how arithmetic on shapes folds into dims for
/// any op. Gives nothing if a step is not exact arithmetic on signed whole numbers, if an index
/// depends on the symbols, or if a check of the data is not sure to pass.
std::optional<std::vector<Elements>> evaluate_symbolically(const Node& node,
                                                           const std::vector<Elements>& operands);

}  // namespace fusewright
