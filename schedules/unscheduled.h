#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Leaves a kernel to one of Halide's autoschedulers. Its sums of products get the fused
/// multiply-adds that our own schedules have, and nothing is scheduled.
void leave_unscheduled(Kernel& k);

}  // namespace fusewright
