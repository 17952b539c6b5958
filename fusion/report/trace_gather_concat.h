#pragma once

#include <fusewright/fusion/group.h>

namespace fusewright {

/// If the group is a gather-concat, prints to standard error its number of gathers, their axes, the
/// axis of the concat and the shape of the result.
void trace_gather_concat(const Group& group);

}  // namespace fusewright
