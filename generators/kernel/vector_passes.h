// Lowering passes that choose better vector instructions for a CPU than LLVM would find.
#pragma once

#include <Halide.h>

#include <fusewright/runtime/cpu/isa.h>

namespace fusewright {

/// A vector load whose index is clamped or divided, as by a padding or a reshape, would be a
/// gather. This makes it dense whenever all of its lanes lie in one piece of that function. A
/// vector that crosses a clamp is a masked load, if the CPU has those. Halide's `partition_loops`
/// does so only for clamps, and copies the whole loop.
Halide::Internal::IRMutator* load_densely(Isa isa);

/// Stores a transposed tile of 32-bit elements with log2(`lanes`) shuffles for each vector.
/// Halide's `rewrite_interleavings` makes it one long shuffle, for which LLVM takes three times as
/// many.
Halide::Internal::IRMutator* transpose_by_butterflies(int lanes);

/// Writes a store whose mask is a fixed number of first lanes as a few narrower ones. Before
/// AVX-512, a masked store takes AMD's CPUs a dozen cycles.
Halide::Internal::IRMutator* narrow_masked_stores();

/// A select that falls back on the C library would call that for each lane, needed or not. This
/// skips the calls unless some lane takes one.
Halide::Internal::IRMutator* guard_scalar_calls();

}  // namespace fusewright
