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

/// As on a CPU, with a thread for each 16 bytes of the updates.
void schedule_overwrite(Kernel& k, const Stage& stage);

/// For any number of reductions. `threads`, a power of two up to 256, share one row of the output:
/// they combine their partial results by shuffles, and across warps through shared memory.
void schedule_rows(Kernel& k, int threads);
/// The same, with as many threads as suit the length and the layout of a row.
void schedule_reductions(Kernel& k);

/// As on a CPU, with a thread for each row.
bool try_recurrence(Kernel& k);

/// The rows of a contraction that are to be computed. In the others its accumulators are zero.
struct GatheredRows {
  /// Gives blocks of rows that usually hold about `wanted` rows to compute.
  std::function<RowBlocks(int wanted)> blocks;
  std::function<Expr(const Expr& row)> is_chosen;
};

/// For matrix products and convolutions: a GEMM template on tensor cores, with the group's
/// prologues in its loads and its epilogue in its stores. Types that have none get plain
/// multiply-adds.
void schedule_contraction(Kernel& k, const Stage& stage,
                          const std::optional<GatheredRows>& rows = std::nullopt);

/// For a product, reductions along its rows, and a second product with those rows. If they are a
/// softmax, it is flash attention.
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

/// What `find_faults` computes for some checks of `trace`, scheduled.
Halide::Func schedule_checks(Trace& trace, const std::vector<Check>& checks, const Gpu& gpu);

}  // namespace fusewright::gpu
