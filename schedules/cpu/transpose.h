#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// For a result whose rows along `x` are a few elements long: computes each of those in vectors
/// along `y`, the axis before, and interleaves them as they are stored.
void interleave(Kernel& k, int x, int y);

/// For a map that reads an operand across its rows: loads that in vectors, and transposes those in
/// registers. False if the kernel has no such operand, or is too small for a tile.
bool try_transpose(Kernel& k);

}  // namespace fusewright
