#pragma once

#include <fusewright/schedules/cpu/gemm/tiling.h>

namespace fusewright::gemm {

/// Computes the products in register tiles over packed panels, and then the kernel's epilogue.
void schedule(Kernel& k, const Problem& problem);

}  // namespace fusewright::gemm
