#pragma once

#include <vector>

#include <fusewright/schedules/products.h>

namespace fusewright {

/// Schedules the products on a microkernel of runtime/cpu/microkernels, if their operands suit one
/// and the precision allows it. Otherwise it changes nothing, and returns false.
bool try_narrow_contraction(Kernel& k, const std::vector<const Stage*>& stages,
                            const Contraction& form);

}  // namespace fusewright
