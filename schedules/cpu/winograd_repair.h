#pragma once

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/cpu/winograd_transforms.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright::winograd {

/// Winograd's error is relative to the largest input of a tile, and one that is not finite spoils
/// all of it. This finds each tile whose largest input dwarfs the pixel at the centre of one of its
/// windows, and writes it again by the direct sum. `filters` are the transformed ones, as
/// [group, y, x, channel, filter].
void repair_tiles(Kernel& k, const Stage& sums, const Contraction& form,
                  const Transforms& transforms, const Tensor& filters);

}  // namespace fusewright::winograd
