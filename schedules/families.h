// The default schedules, one for each loop structure, and the pieces of them that an op's own
// schedule can reuse. All are vectorized, and parallel where there is enough work.
#pragma once

#include <Halide.h>

#include <functional>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Schedules a kernel whose anchor is of `family`.
void schedule_family(Kernel& k, Family family);

/// For maps, reindexing and gathers: vectors along the contiguous axis, and square tiles where an
/// operand is read across its rows.
void schedule_elementwise(Kernel& k);

/// For gather-concat and any other join: one loop nest that writes each part straight to its place.
void schedule_join(Kernel& k, const Stage& stage);

/// For an op that works in place: `stage` is a scatter whose updates overwrite different elements,
/// and only those are written.
void schedule_overwrite(Kernel& k, const Stage& stage);

/// The same for any scatter. Its updates are applied in order.
void schedule_scatter(Kernel& k, const Stage& stage);

/// For a recurrence, a fold or a reduction of tuples: each lane of a vector runs through all steps
/// of one row, with its state in registers. False if the kernel does not have that form.
bool try_recurrence(Kernel& k);

/// For any number of reductions: each is computed once for the row of the output that needs it.
void schedule_reductions(Kernel& k);

/// For a product, reductions along its rows, and a second product with those rows: a score tile of
/// some rows goes through all three, so the first product is never stored.
void schedule_attention(Kernel& k);

/// The stages of that `shape` which several of `passes` would compute, and are worth keeping.
/// Consumers come first.
std::vector<const Stage*> shared_stages(const Kernel& k, std::vector<Expr> passes,
                                        const Shape& shape);

/// Makes the output's loops a parallel one over rows, with the `swept` axes inside it in vectors of
/// `width`. Returns the level of one row.
Halide::LoopLevel split_rows(Kernel& k, const Axes& swept, int width);

/// Computes a reduction at `level` as `width` partial results along its last axis, then combines
/// those. The order of operations depends on `width` and the shape, never on the number of threads.
void reduce_across_lanes(Kernel& k, const Stage& stage, const Halide::LoopLevel& level, int width);

/// Computes what a reduction reads through a sliding window once, before the kernel's main loops,
/// unless it is in memory. So the tests of a padding are not repeated for each tap.
void stage_windowed_operands(Kernel& k);

/// Computes a stage whole, before the kernel's main loops, unless it is a load at fixed strides.
/// With `needs_rows`, that load must instead be contiguous along the last axis.
void stage_operand(const Kernel& k, const Stage& source, bool needs_rows = false);

/// Computes each `reduce_spans` stage that has no place yet at `level`, in vectors along its rows.
void place_spans(Kernel& k, const Halide::LoopLevel& level);

/// Gives each stage with updates that has no place yet a loop nest before the kernel's main one.
void place_remaining_stages(Kernel& k);

/// For an f32 convolution: `sums` is [image, position…, filter], and its terms run over
/// [tap…, channel]. Empty `strides` or `dilations` are all 1. The knob `winograd_tile` picks the
/// tile of Winograd's algorithm, or the direct sum. Constant weights must be below
/// `largest_winograd_weight`. Others are checked in each call.
void schedule_winograd(Kernel& k, const Stage& sums, int64_t groups = 1,
                       const std::vector<int64_t>& strides = {},
                       const std::vector<int64_t>& dilations = {});
/// Below this magnitude the transform of the weights stays finite, with room for that of any usual
/// input.
constexpr float largest_winograd_weight = 0x1p40F;
/// Whether that has any tile for a window.
bool has_winograd_tiles(const Shape& taps, const std::vector<int64_t>& strides,
                        const std::vector<int64_t>& dilations);

/// For a depthwise convolution: `sums` is [image, position…, channel], and its terms run over
/// [tap…, one channel]. Over two axes, neighbours share their loads, and its knobs are
/// `tile_pixels`, `vectors` and `by_blocks`.
void schedule_depthwise(Kernel& k, const Stage& sums);
/// Whether that schedule suits a convolution of so many `groups` too: each gives as many channels
/// as it takes, and several fit in a vector.
bool has_narrow_groups(const Kernel& k, const Stage& sums, int64_t groups);

/// For a direct convolution, as an implicit GEMM: the last axis of `sums` is its filters, and the
/// lhs is the same for each of `groups` equal runs of those.
void schedule_convolution(Kernel& k, const Stage& sums, int64_t groups);

/// Which rows of a contraction to compute: `count(block)` from each block of `size` rows, the j-th
/// being `row(block, j)`. Past the last block `count` is at most 0. It may read no Func, or Halide
/// will not hoist the tests on it.
struct RowBlocks {
  int size;
  std::function<Expr(const Expr& block)> count;
  std::function<Expr(const Expr& block, const Expr& j)> row;
  /// A call for register tiles of a block to make before their main loop, given which of how many
  /// calls it is, and whether it may be the last of its task. A schedule without tiles never asks.
  std::function<Expr(const Expr& block, const Expr& tile, const Expr& tiles, const Expr& is_last)>
      beside_tile = nullptr;
};

/// For matrix products: register tiles over packed panels of the rhs, which are packed at
/// compile time if it is constant. With `rows`, the caller must write the other rows.
void schedule_contraction(Kernel& k, const Stage& stage,
                          const std::optional<RowBlocks>& rows = std::nullopt);

}  // namespace fusewright
