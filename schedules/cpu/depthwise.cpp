// sums[image, y, x, c] = sum over i, j of input[image, s y + i, s x + j, c] * weights[i, j, c]
//
//   task (parallel): one band of rows of the output, or of a small image one block of channels
//     row: stage the new rows of the input, padded and with any prologue, in a ring buffer
//         run of pixels: if the prologue has a pointwise convolution, compute it in register tiles
//       run of pixels, block of channels
//         vector of channels: accumulate the run in registers, so that neighbours share their loads
//         pixel: run the epilogue on the whole block, and store
//
// Unless the image is huge, the loop over blocks of channels comes outside that over rows.
//
// Groups of a few channels would leave most lanes of a GEMM empty. Here a vector holds several, and
// a shuffle gives all lanes of a group each of its channels in turn.
#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/long_depthwise.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/ring_buffer.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

bool fits_ring_buffer(const Kernel& k, const Stage& sums) {
  const Shape taps = sums.reduction.value().extents();
  const Stage* image = find_windowed(sums);
  return image != nullptr && k.rank() == 4 && image->type.rank() == 4 &&
         (max_depthwise_taps - taps[1]).is_nonnegative() && is_constant(taps) &&
         k.shape()[3].is_constant() && product(k.shape()) != 0;
}

/// Whether an output reads the staged image at the `depth` channels of its own group. What is
/// staged may be the operand of a prologue that moves them.
bool reads_own_channels(const Stage& sums, int64_t depth) {
  const Index at = axis_vars(4);
  const Index taps = sums.reduction.value().variables();
  const Stage& image = *find_windowed(sums);
  const Index index = window_index(sums, image, at, with(taps, 2, depth == 1 ? 0 : taps[2]));
  const Expr channel = depth == 1 ? at[3] : at[3] / Dim(depth) * Dim(depth) + taps[2];
  return index.size() == 4 && image.type.shape[3] == sums.type.shape[3] &&
         ir::same_index({ir::simplified(ir::expand(index[3]))}, {ir::simplified(channel)});
}

/// Whether to finish one block of `width` channels before the next. Its ring buffer then stays in
/// the L1 cache, but each block is another pass over the image, which should be in the last cache.
/// Blocks that share their lines need it in the L2 cache.
bool goes_by_blocks(Kernel& k, const Stage& sums, int width) {
  const TensorType& image = find_windowed(sums)->type;
  if (reductions_in(k).size() > 1 || sums.reduction.value().extents()[2] != 1 ||
      k.shape()[3] == width || !reads_own_channels(sums, 1)) {
    return false;
  }
  const Dim bytes = product(without(image.shape, {0})) * size_of(image.dtype);
  const bool suits = width * size_of(image.dtype) >= 2 * line_bytes
                         ? typical_value(bytes) <= last_cache_bytes
                         : (l2_bytes(k.isa()) - bytes).is_nonnegative();
  return k.knob("by_blocks", suits ? std::vector{1, 0} : std::vector{0, 1}) == 1;
}

}  // namespace

bool has_narrow_groups(const Kernel& k, const Stage& sums, int64_t groups) {
  if (groups == 1 || !fits_ring_buffer(k, sums)) return false;
  const int64_t depth = sums.reduction.value().extents()[2].value();
  return depth >= 2 && k.lanes(sums.type.dtype) % (2 * depth) == 0 &&
         k.shape()[3] == groups * depth && reads_own_channels(sums, depth);
}

void schedule_depthwise(Kernel& k, const Stage& sums) {
  const Reduction& reduction = sums.reduction.value();
  const Shape taps = reduction.extents();
  const Shape& shape = k.shape();
  const Stage* image = find_windowed(sums);
  if (!fits_ring_buffer(k, sums)) {
    if (!try_long_depthwise(k, sums)) schedule_family(k, Family::reduction);
    return;
  }
  const int pixels =
      at_most(k.knob("tile_pixels", by_waste({8, 7, 4, 2, 1}, shape[2], 10)), shape[2]);
  const int lanes = fit_width(k.lanes(sums.type.dtype), shape[3]);
  // A long epilogue takes the block as one vector, which LLVM handles best as a power of two.
  const bool interleaves = gains_by_interleaving(ir::expand(k.results()[0](axis_vars(4))));
  std::vector counts = vector_counts({4, 3, 5, 2, 1}, lanes, shape[3]);
  if (interleaves) std::ranges::stable_partition(counts, [](int count) { return count % 2 == 0; });
  const int wanted = lanes * k.knob("vectors", counts);
  const int width =
      interleaves ? fit_width(wanted, shape[3]) : lanes * at_most(wanted / lanes, shape[3] / lanes);

  Halide::LoopLevel band_level;
  Halide::LoopLevel row_level;
  const bool by_blocks = goes_by_blocks(k, sums, width);
  const std::vector<const Stage*> reductions = reductions_in(k);
  const Tensor rows = reductions.size() > 1
                          ? compute_rows(k, *image, *reductions[0])
                          : stage_rows(k, *image, by_blocks ? Dim(width) : image->type.shape[3]);
  rows.func().store_at(band_level).compute_at(row_level);
  const Index i = axis_vars(4);
  // The taps along x come innermost, where they share the loads and the shuffles.
  const Halide::RDom tap = domain({taps[1], taps[2], taps[0]});
  // A shuffle in groups of 8 has two steps, the first of which channels 4 apart have in common.
  const Expr source = taps[2] == 8 ? tap.y % 2 * 4 + tap.y / 2 : tap.y;
  const auto from_rows = [&](const ir::Read& read) {
    if (read.source != image->func.name()) return Expr();
    if (taps[2] == 1) return rows(read.index);
    const auto group = static_cast<int>(taps[2].value());
    return ir::shuffle_in_groups(rows(with(read.index, 3, i[3])), source, group);
  };
  const auto [a, b] =
      ir::as_product(ir::expand(reduction.term(i, {tap.z, tap.x, source}), from_rows)).value();
  Halide::Func sum = accumulator_of("accumulator", sums.type.rank(), a, b);
  const Tensor accumulator(sum, sums.type);
  const Tensor tile = compute("tile", shape, [&](const Index& at) {
    const Expr value = prefetch_epilogue(k, with(at, 1, at[1] + 1), may_be_nan(accumulator(at)));
    return prefetch_next_windows(k, sums, at, value);
  });
  k.replace(sums, tile);

  using Halide::TailStrategy;
  const Halide::Var y = axis_var(1);
  const Halide::Var x = axis_var(2);
  const Halide::Var channel = axis_var(3);
  const Halide::Var in_band("in_band");
  const Halide::Var pixel("pixel");
  const Halide::Var lane("lane");
  // A product divides so many channels among the threads, and so each finds its own in its cache.
  const bool splits_channels = by_blocks && (shape[3] - 2 * shape[1] * shape[2]).is_nonnegative();
  const Dim images = shape[0] * (splits_channels ? ceil_div(shape[3], width) : 1);
  const Dim band = max(parts_of(shape[1], parts_of(k.threads(), images)), 1);
  Halide::Func out = k.output();
  out.split(channel, channel, lane, width, TailStrategy::ShiftInwards)
      .split(x, x, pixel, pixels,
             shape[2].is_constant() ? TailStrategy::ShiftInwards : TailStrategy::GuardWithIf)
      .split(y, y, in_band, band, TailStrategy::GuardWithIf)
      .reorder(lane, pixel, channel, x)
      .vectorize(lane, interleaves ? width : lanes)
      .unroll(lane)
      .never_partition_all();
  if (by_blocks) out.reorder(x, in_band, channel);
  std::vector<Halide::VarOrRVar> shared{y, axis_var(0)};
  if (splits_channels) {
    shared = {y, channel, axis_var(0)};
    out.reorder(shared);
  }
  const Shape work = joined(taps, {band, shape[2], splits_channels ? width : shape[3]});
  const Halide::VarOrRVar task = parallelize(out, shared, work, 4 * task_grain);
  band_level.set({out, by_blocks && !splits_channels ? channel : task});
  row_level.set({out, in_band});

  tile.func()
      .compute_at(out, by_blocks ? x : channel)
      .bound_extent(x, pixels)
      .bound_extent(channel, width)
      .split(channel, channel, lane, lanes)
      .reorder(lane, x, channel)
      .vectorize(lane)
      .unroll(x);
  sum.compute_at(tile.func(), channel).bound_extent(x, pixels).bound_extent(channel, lanes);
  sum.vectorize(channel).unroll(x);
  sum.update().reorder(channel, x, tap.x, tap.y, tap.z).vectorize(channel).unroll(x);
  sum.update().unroll(tap.x).unroll(tap.y);
  if (product(taps).value() <= max_unrolled_taps) sum.update().unroll(tap.z);
}

}  // namespace fusewright
