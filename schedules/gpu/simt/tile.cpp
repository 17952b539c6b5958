// For each K block, a block
//
//   copies a K block of each operand to shared memory, in 16-byte loads, with zeros past the end of
//   K; waits; adds their product to the accumulators in its threads' registers.
#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/gpu/simt/tile.h>

namespace fusewright::gpu {
namespace {

constexpr int vector_lanes = 4;

/// A thread's rows or columns come in runs of one vector, so that a warp reads shared memory
/// without conflicts.
Expr mn_of(const Expr& thread, const Expr& run, const Expr& lane, int per_thread) {
  return (run * Tile::side + thread) * std::min(per_thread, vector_lanes) + lane;
}

/// The axes of one thread's accumulators: row, run of columns, lane.
Shape cells_of(const Tile& tile) {
  const int lanes = std::min(tile.columns, vector_lanes);
  return {tile.rows, tile.columns / lanes, lanes};
}

/// The row and the column of a thread's sum.
std::pair<Expr, Expr> position_of(const Tile& tile, const Index& sum) {
  const Expr& thread = sum[0];
  const int run = std::min(tile.rows, vector_lanes);
  return {mn_of(thread / Tile::side, sum[1] / run, sum[1] % run, tile.rows),
          mn_of(thread % Tile::side, sum[2], sum[3], tile.columns)};
}

/// An operand as [tile…, K block, k, mn].
Tensor shared_tile_of(const Tile& tile, const Shape& tiles, const Dim& length,
                      const OperandLoader& operand, int mn_extent) {
  const Axes outer = axis_range(0, static_cast<int>(tiles.size()));
  const Shape shape = joined(tiles, {ceil_div(length, tile.block_k), tile.block_k, mn_extent});
  return compute("shared_tile", shape, [&](const Index& i) {
    const Index which = only(i, outer);
    const Expr first = i[outer.size()] * tile.block_k;
    const Expr k_index = first + i[outer.size() + 1];
    const auto value = [&](const Expr& mn, const Expr& position) {
      return ir::expand(operand.value(which, mn, position));
    };
    const Expr nearest = Halide::min(i.back(), operand.mn_extent(which) - 1);
    Expr careful = value(nearest, Halide::min(k_index, length - 1));
    Expr whole = literal(DType::boolean, 1);
    if (length % tile.block_k != 0) {
      careful = Halide::select(k_index < length, careful, number(careful, 0));
      whole = first <= length - tile.block_k;
    }
    if (operand.mn_major) whole = whole && operand.mn_extent(which) >= mn_extent;
    return ir::branch(whole, value(operand.mn_major ? i.back() : nearest, k_index), careful);
  });
}

void place_shared_tile(const Tile& tile, const Tensor& shared, bool mn_major,
                       const Halide::LoopLevel& step) {
  const Halide::Var mn = axis_var(shared.rank() - 1);
  const Halide::Var k_index = axis_var(shared.rank() - 2);
  const int mn_extent = static_cast<int>(shared.extent(-1).value());
  const int lanes = std::min({16 / size_of(shared.dtype()), 2 * vector_lanes, tile.block_k});
  Halide::Func func = shared.func();
  func.compute_at(step).store_in(Halide::MemoryType::GPUShared);
  for (int axis = 0; axis < shared.rank() - 2; ++axis) func.bound_extent(axis_var(axis), 1);
  func.bound(mn, 0, mn_extent).bound(k_index, 0, tile.block_k);
  // The padding spreads what is written or read across the rows over the banks.
  if (!mn_major) func.align_storage(mn, mn_extent + lanes);

  const Halide::Var along = mn_major ? mn : k_index;
  const Halide::Var across = mn_major ? k_index : mn;
  const Halide::Var lane("lane");
  const Halide::Var round("round");
  const Halide::Var thread("thread");
  func.split(along, along, lane, lanes)
      .reorder(lane, along, across)
      .fuse(along, across, thread)
      .split(thread, round, thread, std::min(mn_extent * tile.block_k / lanes, block_threads))
      .reorder(lane, round, thread)
      .vectorize(lane)
      .gpu_threads(thread);
}

}  // namespace

int per_thread_for(const Dim& extent, int most) {
  while (most > 1 && (most / 2 * Tile::side - extent).is_nonnegative()) most /= 2;
  return most;
}

Tensor Tile::multiply(const Shape& tiles, DType dtype, const Dim& length, const OperandLoader& lhs,
                      const OperandLoader& rhs, const Halide::LoopLevel& level) const {
  const Tensor a = shared_tile_of(*this, tiles, length, lhs, height());
  const Tensor b = shared_tile_of(*this, tiles, length, rhs, width());
  const int thread_axis = static_cast<int>(tiles.size());
  const Halide::Var thread = axis_var(thread_axis);
  const Tensor accumulators(stage("sums"),
                            {dtype, joined(joined(tiles, {block_threads}), cells_of(*this))});
  const Index i = axis_vars(accumulators.rank());
  const Index which = axis_vars(thread_axis);
  Halide::Func func = accumulators.func();
  func(halide_order(i)) = literal(dtype, 0);
  place_by_thread(accumulators, thread_axis, level);

  const Halide::RDom loop = domain({block_k, ceil_div(length, block_k)});
  std::vector<Halide::VarOrRVar> order{loop.x, thread, loop.y};
  const auto [row, column] = position_of(*this, {i.begin() + thread_axis, i.end()});
  func(halide_order(i)) =
      chained_mul_add(a(joined(which, {loop.y, loop.x, row})),
                      b(joined(which, {loop.y, loop.x, column})), accumulators(i));
  for (int cell = 1; cell <= 3; ++cell) order.insert(order.begin(), axis_var(thread_axis + cell));
  if (columns > 1) func.update().vectorize(order[0]);
  func.update().reorder(order).gpu_threads(thread);
  place_shared_tile(*this, a, lhs.mn_major, {func, loop.y});
  place_shared_tile(*this, b, rhs.mn_major, {func, loop.y});
  return accumulators;
}

Tile::Sweep Tile::sweep(const Expr& tiles) const {
  const Shape cells = cells_of(*this);
  const Halide::RDom loops = domain({cells[2], cells[1], cells[0], block_threads, 1, tiles});
  const Index sum{loops[3], loops[2], loops[1], loops[0]};
  const auto [row, column] = position_of(*this, sum);
  return {loops, loops[5], loops[4], sum, row, column};
}

void Tile::schedule(Halide::Stage stage, const Sweep& sweep) const {
  stage.allow_race_conditions().gpu_threads(sweep.loops[3]);
  // Halide would shorten these loops at the edges, and registers have no index to vary.
  stage.unroll(sweep.loops[1]).unroll(sweep.loops[2]);
  if (cells_of(*this)[2] != 1) stage.vectorize(sweep.loops[0]);
}

}  // namespace fusewright::gpu
