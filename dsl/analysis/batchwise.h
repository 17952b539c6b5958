#pragma once

#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// As `AccessMap::is_batchwise`, of the algorithm that gave these `results`. It holds if the first
/// coordinate does nothing but index the first axis of operands, and nothing else uses its extent.
bool is_batchwise(Trace& trace, const std::vector<Tensor>& results);

}  // namespace fusewright
