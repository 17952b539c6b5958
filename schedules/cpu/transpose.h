#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Whether rows of that `extent` are best written by interleaving a vector for each element.
inline bool suits_interleaving(const Dim& extent) {
  return extent.is_constant() && extent.value() <= 4;
}

/// For a stage that has such rows along `x`: computes each element in vectors
/// along `y`, the axis before, and interleaves them as they are stored.
void interleave(Halide::Func func, const Shape& shape, int x, int y, int lanes);

/// For a map that reads an operand across its rows: loads that in vectors, and transposes those in
/// registers. False if the kernel has no such operand, or is too small for a tile.
bool try_transpose(Kernel& k);

}  // namespace fusewright
