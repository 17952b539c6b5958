#pragma once

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Finds the loops that follow one another, take equally long and are independent, as the two
/// directions of a recurrent layer are. A CPU can give each a thread of its own.
void find_loops_side_by_side(Plan& plan);

}  // namespace fusewright
