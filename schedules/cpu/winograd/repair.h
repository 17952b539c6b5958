#pragma once

#include <fusewright/schedules/cpu/winograd/problem.h>

namespace fusewright::winograd {

/// Winograd's error is relative to the largest input of a tile, and one that is not finite spoils
/// all of it. This finds each tile whose largest input dwarfs what one of its windows holds, and
/// writes it again by the direct sum. `weights` are the transformed ones, as
/// [panel of any group, y, x, depth, filter].
void repair_tiles(const Problem& problem, const Tensor& weights);

}  // namespace fusewright::winograd
