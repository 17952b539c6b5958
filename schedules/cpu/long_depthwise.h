#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// `sums` is [image, position…, channel], and its terms run over [tap…, one channel]. Returns
/// false, and changes nothing, unless this schedule suits it.
bool try_long_depthwise(Kernel& k, const Stage& sums);

}  // namespace fusewright
