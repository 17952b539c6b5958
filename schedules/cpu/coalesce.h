#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Makes one axis of each two neighbours that every operand either stores as one run or does not
/// depend on, as PyTorch's `coalesce_dimensions` does. Rows of three elements then fill vectors.
/// It comes before the default schedule, and leaves alone all but maps and reductions that have an
/// element of the result in each lane.
void coalesce_axes(Kernel& k);

}  // namespace fusewright
