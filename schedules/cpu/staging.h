#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Computes what the reduction `stage` reads through a window before the kernel's main loops,
/// unless it is in memory. `stage_windowed_operands` does so where that usually pays.
void stage_windowed_operand(Kernel& k, const Stage& stage);

}  // namespace fusewright
