#pragma once

#include <vector>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// For products with an rhs whose columns are runs of some vectors in memory, such as the weights
/// of a linear layer that are no constant: schedules a variant of the kernel for few rows.
/// Otherwise it changes nothing, and returns false.
bool try_dot_products(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form);

}  // namespace fusewright
