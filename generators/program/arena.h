#pragma once

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Buffers start on cache lines.
inline Dim aligned_bytes(const TensorType& type) { return ceil_div(bytes_of(type), 64) * 64; }

/// Sets the offsets of the plan's intermediates and the size of the arena, as expressions that hold
/// for every value of the symbols, and gives a block to each whose size depends on data. Buffers
/// whose lifetimes do not meet share memory.
void plan_arena(Plan& plan);

}  // namespace fusewright
