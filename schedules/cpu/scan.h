#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// For a `scan`: stores each result as its total is reached. False if the results need the totals
/// elsewhere than at their own index.
bool try_scan(Kernel& k);

}  // namespace fusewright
