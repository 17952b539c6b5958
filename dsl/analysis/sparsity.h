#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Whether many elements of a value of a mid-level graph are likely to be exactly zero: it comes
/// from a rectifier such as ReLU, through ops that keep zeros. This is only a hint. It is found by
/// running the ops' algorithms on a few numbers, so it holds for users' ops too.
bool has_many_zeros(Value value);

}  // namespace fusewright
