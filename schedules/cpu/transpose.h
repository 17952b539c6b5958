#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// For a map that reads an operand across its rows: loads that in vectors, and transposes those in
/// registers. False if the kernel has no such operand, or is too small for a tile.
bool try_transpose(Kernel& k);

}  // namespace fusewright
