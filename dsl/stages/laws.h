#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Refuses an op whose reducer breaks a law that it claims, with the terms that show it. The terms
/// are the op's own, on made-up operands with ties and with the -inf of a mask.
void check_reducers(const Node& node);

}  // namespace fusewright
