// Lowering passes that take scalar work out of the inner loops of a CPU's kernels.
#pragma once

#include <Halide.h>

namespace fusewright {

/// Loads a stage of one integer once, where its consumer starts. The passes below move nothing that
/// reads memory.
Halide::Internal::IRMutator* forward_scalars();

/// A schedule that counts several axes together takes its counter apart, and the layout of a dense
/// tensor puts the parts together again: t / w * w + t % w. This makes that t. Halide's simplifier
/// does not see through the conversions to 64 bits in between.
Halide::Internal::IRMutator* recombine_indices();

/// Takes each division by a size out of the loops in which it does not change. The pass above makes
/// some, after Halide has hoisted its own, and LLVM moves none out of a branch.
Halide::Internal::IRMutator* hoist_divisions();

/// Ends a loop where an unsigned test at the top of its body would skip the rest. LLVM hoists no
/// load out of a conditional, and Halide's `trim_no_ops` solves only signed tests, slowly.
Halide::Internal::IRMutator* trim_guarded_loops();

/// Moves a test that guards the whole body of a loop out of it, if it loads only what the loop does
/// not store. Halide's `hoist_loop_invariant_if_statements` leaves any test that has a load.
Halide::Internal::IRMutator* unswitch_loops();

}  // namespace fusewright
