// out[…, y, …, x] = f(operand[…, x, …, y], …)
//
//   task (parallel): some tiles
//     tile
//       each transposed operand: vectors along y, turned in registers and kept on the stack
//       row of the tile: a vector along x
#include <fusewright/schedules/cpu/transpose.h>

#include <algorithm>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// The reads that lie along `y`. Only elements of 32 bits have shuffles that beat single loads.
std::vector<ir::Read> reads_to_turn(const Kernel& k, int x, int y) {
  std::vector<ir::Read> reads = ir::reads_in(ir::expand(k.results()[0](axis_vars(k.rank()))));
  std::erase_if(reads, [&](const ir::Read& read) {
    return !read.from_buffer || transposed_axis(read, x) != y ||
           size_of(k.trace().arguments.at(read.source).dtype()) != 4;
  });
  return reads;
}

/// The last tile along each axis is shifted inwards.
void transpose_tiles(Kernel& k, const std::vector<ir::Read>& reads, int x, int y, int width,
                     int height) {
  const int rank = k.rank();
  const Shape& shape = k.shape();
  const Shape tiles =
      with(with(shape, x, ceil_div(shape[x], width)), y, ceil_div(shape[y], height));
  const Shape loops = joined(tiles, {height, width});
  const auto element = [&](const Index& i) {
    Index at = only(i, axis_range(0, rank));
    at[y] = Halide::min(i[y] * height, shape[y] - height) + i[rank];
    at[x] = Halide::min(i[x] * width, shape[x] - width) + i[rank + 1];
    return at;
  };
  Halide::LoopLevel tile;
  const LoopNest nest(loops, axis_range(0, rank + 2));
  Index variables = axis_vars(rank);
  Index meanings = element(nest.index);
  std::vector<Expr> values;
  for (const Tensor& result : k.results()) values.push_back(ir::expand(result(variables)));
  for (const ir::Read& read : reads) {
    const Expr load = ir::expand(k.trace().arguments.at(read.source)(read.index));
    const Tensor turned = compute("turned", loops, [&](const Index& i) {
      return ir::substitute(load, axis_vars(rank), element(i));
    });
    turned.func().compute_at(tile);
    transpose_in_registers(k, turned, rank);
    variables.push_back(ir::placeholder(load.type(), turned.func().name()));
    meanings.push_back(turned(nest.index));
    for (Expr& value : values) value = ir::replace(value, load, variables.back());
  }
  for (Expr& value : values) value = ir::substitute(value, variables, meanings);
  Halide::Stage update = k.write_values(element(nest.index), values);
  update.vectorize(nest[rank + 1]).never_partition_all();
  std::vector<Halide::VarOrRVar> outer;
  for (int axis = x - 1; axis >= 0; --axis) outer.emplace_back(nest[axis]);
  parallelize(update, outer, {tiles[x], width, height});
  tile.set({k.output(), nest[x]});
}

}  // namespace

void interleave(Halide::Func func, const Shape& shape, int x, int y, int lanes) {
  const int vectors = task_grain / static_cast<int>(shape[x].value()) / lanes;
  const Halide::Var run("run");
  vectorize_axis(func, y, shape[y], lanes);
  func.reorder(Halide::Var("lane"), axis_var(x)).unroll(axis_var(x));
  func.split(axis_var(y), axis_var(y), run, vectors, Halide::TailStrategy::GuardWithIf)
      .never_partition({axis_var(y)});
  parallelize_axes(func, axis_range(0, y + 1), with(shape, y, ceil_div(shape[y], vectors * lanes)),
                   {min(shape[y], vectors * lanes), shape[x]});
}

bool try_transpose(Kernel& k) {
  constexpr int line = line_bytes / sizeof(float);
  const Shape& shape = k.shape();
  const auto has_updates = [](const Stage* stage) { return stage->func.has_update_definition(); };
  const int x = innermost_axis(shape).value_or(0);
  const int y = transposed_axis(k, x).value_or(x);
  if (y == x || product(shape) == 0 || std::ranges::any_of(k.stages_in_use(), has_updates))
    return false;
  if (suits_interleaving(shape[x])) {
    // The few channels of a picture come from its planes.
    if (innermost_axis(with(shape, x, 1)) != y) return false;
    interleave(k.output(), shape, x, y, k.lanes());
    return true;
  }
  const int width = std::max(fit_width(line, shape[x]), k.lanes());
  const int height = std::max(fit_width(line, shape[y]), k.lanes());
  const Dim spare = min(shape[x] - width, shape[y] - height);
  const std::vector<ir::Read> reads = reads_to_turn(k, x, y);
  if (reads.empty() || !k.trace().when(spare, Trace::Bits::same)) return false;
  transpose_tiles(k, reads, x, y, width, height);
  return true;
}

}  // namespace fusewright
