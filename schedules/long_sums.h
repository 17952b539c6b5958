// A running sum in f32 drifts: with n equal terms, by up to n / 2 units in the last place. So no
// accumulator of f32 takes more than a few thousand terms of a reduction.
#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// The type to accumulate in, if the terms of `stage` are dealt out among `ways` accumulators: f64
/// for a long sum of f32, and otherwise its own. A symbolic length gives the kernel a variant.
DType accumulator_type(Kernel& k, const Stage& stage, int ways);

/// For a reduction with one accumulator for each element. Restates it in f64 if it is a long sum,
/// and gives the stage to schedule.
const Stage* with_wide_accumulator(Kernel& k, const Stage* given);

}  // namespace fusewright
