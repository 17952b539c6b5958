#pragma once

#include <fusewright/schedules/cpu/winograd_problem.h>

namespace fusewright::winograd {

/// Winograd's error is relative to the largest input of a tile, and one that is not finite spoils
/// all of it. This finds each tile whose largest input dwarfs the pixel at the centre of one of its
/// windows, or for a group the whole of one, and writes it again by the direct sum. `weights` are
/// the transformed ones, as [panel of any group, y, x, channel, filter].
void repair_tiles(const Problem& problem, const Tensor& weights);

}  // namespace fusewright::winograd
