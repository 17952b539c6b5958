#pragma once

#include <Halide.h>

namespace fusewright {

/// Writes each address as a base plus a constant, which the CPU adds for free. The loads of an
/// unrolled loop then share one register. Halide leaves the constant inside a conversion to 64 bits
/// or a product, and hoists each such address by itself.
Halide::Internal::IRMutator* peel_offsets();

}  // namespace fusewright
