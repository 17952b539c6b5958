// For each step along the terms, a block
//
//   copies a slab of each factor to shared memory, in 16-byte loads, with zeros past the last term;
//   waits;
//   adds the slabs' product to the sums in its threads' registers.
#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/gpu/products.h>
#include <fusewright/schedules/lowering/launches.h>

namespace fusewright::gpu {
namespace {

constexpr int vector_lanes = 4;

/// A thread's lines come in runs of one vector, so that a warp reads shared memory without
/// conflicts.
Expr line_of(const Expr& thread, const Expr& run, const Expr& lane, int per_thread) {
  return (run * Tile::side + thread) * std::min(per_thread, vector_lanes) + lane;
}

/// The axes of one thread's sums: row, run of columns, lane.
Shape cells_of(const Tile& tile) {
  if (tile.halves) return {tile.rows * tile.columns, 1, 1};
  const int lanes = std::min(tile.columns, vector_lanes);
  return {tile.rows, tile.columns / lanes, lanes};
}

/// The row and the column of a thread's sum.
std::pair<Expr, Expr> position_of(const Tile& tile, const Index& sum) {
  const Expr& thread = sum[0];
  if (tile.halves) {
    const auto ask = [&](const char* function) {
      return within(ir::device_call(DType::i32, function, {thread, sum[1]}), tile.height());
    };
    return {ask("fw_tile_row"), ask("fw_tile_column")};
  }
  const int run = std::min(tile.rows, vector_lanes);
  return {line_of(thread / Tile::side, sum[1] / run, sum[1] % run, tile.rows),
          line_of(thread % Tile::side, sum[2], sum[3], tile.columns)};
}

/// A factor as [tile…, step, term, line].
Tensor slab_of(const Tile& tile, const Shape& tiles, const Dim& length, const Factor& factor,
               int lines) {
  const Axes outer = axis_range(0, static_cast<int>(tiles.size()));
  const Shape shape = joined(tiles, {ceil_div(length, tile.terms), tile.terms, lines});
  return compute("slab", shape, [&](const Index& i) {
    const Index which = only(i, outer);
    const Expr first = i[outer.size()] * tile.terms;
    const Expr term = first + i[outer.size() + 1];
    const auto value = [&](const Expr& line, const Expr& position) {
      const Expr wide = ir::expand(factor.value(which, line, position));
      return tile.halves ? ir::as_conversion(wide, *tile.halves).value() : wide;
    };
    const Expr nearest = Halide::min(i.back(), factor.lines(which) - 1);
    Expr careful = value(nearest, Halide::min(term, length - 1));
    Expr whole = literal(DType::boolean, 1);
    if (length % tile.terms != 0) {
      careful = Halide::select(term < length, careful, number(careful, 0));
      whole = first <= length - tile.terms;
    }
    if (factor.along_lines) whole = whole && factor.lines(which) >= lines;
    return ir::branch(whole, value(factor.along_lines ? i.back() : nearest, term), careful);
  });
}

void place_slab(const Tile& tile, const Tensor& slab, bool along_lines, bool lines_contiguous,
                const Halide::LoopLevel& step) {
  const Halide::Var line = axis_var(slab.rank() - 1);
  const Halide::Var term = axis_var(slab.rank() - 2);
  const int lines = static_cast<int>(slab.extent(-1).value());
  const int lanes = std::min({16 / size_of(slab.dtype()), 2 * vector_lanes, tile.terms});
  Halide::Func func = slab.func();
  func.compute_at(step).store_in(Halide::MemoryType::GPUShared);
  for (int axis = 0; axis < slab.rank() - 2; ++axis) func.bound_extent(axis_var(axis), 1);
  func.bound(line, 0, lines).bound(term, 0, tile.terms);
  // The padding spreads what is written or read across the rows over the banks.
  if (!lines_contiguous) {
    func.reorder_storage(term, line).align_storage(term, tile.terms + lanes);
  } else if (!along_lines || tile.halves) {
    func.align_storage(line, lines + lanes);
  }

  const Halide::Var along = along_lines ? line : term;
  const Halide::Var across = along_lines ? term : line;
  const Halide::Var lane("lane");
  const Halide::Var round("round");
  const Halide::Var thread("thread");
  func.split(along, along, lane, lanes)
      .reorder(lane, along, across)
      .fuse(along, across, thread)
      .split(thread, round, thread, std::min(lines * tile.terms / lanes, block_threads))
      .reorder(lane, round, thread)
      .vectorize(lane)
      .gpu_threads(thread);
}

}  // namespace

bool lies_along(const Stage& stage, bool row_factor, const Axes& axes) {
  const int rank = stage.type.rank();
  const auto [rows, columns] = as_contraction(stage).value().factors(
      stage, axis_vars(rank), stage.reduction.value().variables());
  return std::ranges::any_of(ir::reads_in(row_factor ? rows : columns), [&](const ir::Read& read) {
    return !read.index.empty() &&
           std::ranges::count(axes_in(read.index.back(), rank), axes.back()) > 0;
  });
}

Expr factor_of(const Stage& stage, bool row_factor, const Index& at, const Expr& term) {
  const auto [rows, columns] = as_contraction(stage).value().factors(
      stage, at, locate(term, stage.reduction.value().extents()));
  return row_factor ? rows : columns;
}

int lines_per_thread(const Dim& extent, int most) {
  while (most > 1 && (most / 2 * Tile::side - extent).is_nonnegative()) most /= 2;
  return most;
}

Tensor Tile::multiply(const Shape& tiles, DType dtype, const Dim& length, const Factor& left,
                      const Factor& right, const Halide::LoopLevel& level) const {
  const Tensor a = slab_of(*this, tiles, length, left, height());
  const Tensor b = slab_of(*this, tiles, length, right, width());
  const int thread_axis = static_cast<int>(tiles.size());
  const Halide::Var thread = axis_var(thread_axis);
  const Tensor sums(stage("sums"),
                    {dtype, joined(joined(tiles, {block_threads}), cells_of(*this))});
  const Index i = axis_vars(sums.rank());
  const Index which = axis_vars(thread_axis);
  Halide::Func func = sums.func();
  func(halide_order(i)) = literal(dtype, 0);
  place_by_thread(sums, thread_axis, level);

  const Halide::RDom loop = domain({halves ? 1 : terms, ceil_div(length, terms)});
  std::vector<Halide::VarOrRVar> order{loop.x, thread, loop.y};
  if (halves) {
    const Index first = joined(which, {thread, 0, 0, 0});
    const Index corner = joined(which, {loop.y, 0, 0});
    func(halide_order(first)) =
        ir::device_call(dtype, tile_call, {sums(first), a(corner), b(corner)});
  } else {
    const auto [row, column] = position_of(*this, {i.begin() + thread_axis, i.end()});
    func(halide_order(i)) = mul_add(a(joined(which, {loop.y, loop.x, row})),
                                    b(joined(which, {loop.y, loop.x, column})), sums(i));
    for (int cell = 1; cell <= 3; ++cell) order.insert(order.begin(), axis_var(thread_axis + cell));
    if (columns > 1) func.update().vectorize(order[0]);
  }
  func.update().reorder(order).gpu_threads(thread);
  place_slab(*this, a, left.along_lines, !halves, {func, loop.y});
  place_slab(*this, b, right.along_lines, true, {func, loop.y});
  return sums;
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
  if (!halves) stage.unroll(sweep.loops[1]).unroll(sweep.loops[2]);
  if (cells_of(*this)[2] != 1) stage.vectorize(sweep.loops[0]);
}

}  // namespace fusewright::gpu
