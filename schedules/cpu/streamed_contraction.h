#pragma once

#include <optional>

#include <fusewright/schedules/products.h>

namespace fusewright {

/// Schedules a product of few rows with a large, row-major rhs that is no constant, in a variant of
/// the kernel for such sizes. Otherwise it changes nothing, and returns false.
bool try_streamed_contraction(Kernel& k, const Stage& stage, const Contraction& form,
                              const std::optional<RowBlocks>& rows = std::nullopt);

}  // namespace fusewright
