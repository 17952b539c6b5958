#pragma once

#include <fusewright/schedules/cpu/winograd/filters.h>

namespace fusewright::winograd {

/// Winograd's error is relative to the largest input of a tile, and one that is not finite spoils
/// all of it. This finds each tile whose largest input dwarfs what one of its windows holds, and
/// writes it again by the direct sum. A huge weight spoils every tile. `is_padding` is of a pixel,
/// in `axis_vars`.
void repair_tiles(const Problem& problem, const Filters& filters, const Expr& is_padding);

}  // namespace fusewright::winograd
