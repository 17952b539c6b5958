#pragma once

#include <fusewright/fusion/group.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Runs the schedule of the group's nest, which for one anchor is the anchor's own or else its
/// family's. Schedules do not compose, so no other member's runs.
void schedule(Kernel& kernel, const Group& group);

}  // namespace fusewright
