// The contraction family, as the other families use it.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/families.h>

namespace fusewright {

/// The rhs of a product of that form, as [matrices, depth…, columns].
Tensor rhs_of(const Stage& stage, const Contraction& form);

/// Computes a tile of each product in turn, and then the epilogue of all.
void schedule_products(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form);

}  // namespace fusewright
