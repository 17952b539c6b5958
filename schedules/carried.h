#pragma once

#include <functional>
#include <string>

#include <fusewright/dsl/recurrence.h>

namespace fusewright {

/// A stage that carries a state from one iteration of a `loop` to the next, in the same memory and
/// so usually in registers. It is computed in each iteration, from the index and from what it held
/// in the last. `next` must ignore that in the first, and the memory lasts as long as `outer`.
///
/// Halide has no recurrence across the iterations of a consumer. So the stage has no pure value,
/// and `hoist_storage` gives every iteration the same addresses.
Halide::Func carried(const std::string& name, int rank, const std::vector<Halide::Type>& types,
                     const std::function<Exprs(const Exprs& last, const Index&)>& next,
                     const Halide::LoopLevel& loop, const Halide::LoopLevel& outer);

/// Makes the last update of `consumer` seem to need a `read` of such a stage in every iteration.
/// Where a select discards it, Halide would skip the stage, and the state would miss that step.
void use_in_every_iteration(const Halide::Func& consumer, const Expr& read);

}  // namespace fusewright
