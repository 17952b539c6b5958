#pragma once

#include <fusewright/schedules/cpu/winograd/problem.h>

namespace fusewright::winograd {

void schedule(const Problem& problem);

}  // namespace fusewright::winograd
