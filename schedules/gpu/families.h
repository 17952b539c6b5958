// The default schedules for a GPU, and the pieces of them that an op's `gpu_schedule` can reuse.
#pragma once

#include <Halide.h>

#include <functional>
#include <vector>

#include <fusewright/schedules/families.h>

namespace fusewright::gpu {

/// Schedules a kernel whose anchor is of `family`.
void schedule_family(Kernel& k, Family family);

/// For maps, reindexing and gathers: each thread has 16 bytes of the output, next to those of the
/// thread before it. It computes what it needs of a `reduce_spans` in its registers.
void schedule_elementwise(Kernel& k);

/// For gather-concat and any other join: the same for each part, all in one launch.
void schedule_join(Kernel& k, const Stage& stage);

/// For any number of reductions. `threads`, a power of two up to 256, share one row of the output:
/// they combine their partial results by shuffles, and across warps through shared memory.
void schedule_rows(Kernel& k, int threads);
/// The same, with as many threads as suit the length and the layout of a row.
void schedule_reductions(Kernel& k);

/// Gives blocks of rows that usually hold about `wanted` rows to compute.
using ChooseRows = std::function<RowBlocks(int wanted)>;

/// For matrix products and convolutions: each thread has a tile of sums in its registers, and the
/// block stages both factors in shared memory. With `rows`, the caller must write the other rows.
void schedule_contraction(Kernel& k, const Stage& stage, const ChooseRows& rows = {});

/// For a product, reductions along its rows, and a second product with those rows: a block takes 16
/// rows through all three.
void schedule_attention(Kernel& k);

/// Calls `write`, which must call `k.write`, so that it covers the elements of `shape` for which
/// `wanted` holds. `wanted` may not change along the last axis.
void spread(Kernel& k, const Shape& shape, const std::function<Halide::Stage(const Index&)>& write,
            const Body& wanted = {});

/// Gives each iteration of these adjacent `loops`, innermost first, a thread of its own.
void spread_loops(Halide::Stage stage, const std::vector<Halide::VarOrRVar>& loops);

/// Gives each stage with updates that has no place yet launches of its own, with a thread for each
/// of its independent iterations.
void place_remaining_stages(Kernel& k);

/// What `find_faults` computes for the checks of `trace`, scheduled.
Halide::Func schedule_checks(Trace& trace, const Gpu& gpu);

}  // namespace fusewright::gpu
