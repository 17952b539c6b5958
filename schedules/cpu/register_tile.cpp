#include <fusewright/schedules/cpu/register_tile.h>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

Halide::Func accumulator_of(const std::string& name, int rank, const Expr& a, const Expr& b) {
  const Index i = halide_order(axis_vars(rank));
  Halide::Func sums = stage(name);
  sums(i) = number(a, 0);
  sums(i) = chained_mul_add(a, b, sums(i));
  return sums;
}

Tensor sum_in_registers(const std::string& name, const Shape& shape, int height, const Shape& depth,
                        const Factors& factors) {
  const int rank = static_cast<int>(shape.size());
  const Halide::RDom loop = domain(halide_order({depth.begin(), depth.end()}));
  const auto [a, b] = factors(axis_vars(rank), loop);
  Halide::Func sums = accumulator_of(name + "_sums", rank, a, b);
  Tensor stored =
      compute(name, shape, [&](const Index& j) { return may_be_nan(sums(halide_order(j))); });

  const Halide::Var row = axis_var(rank - 3);
  const Halide::Var vector = axis_var(rank - 2);
  const Halide::Var lane = axis_var(rank - 1);
  const Halide::Var in_tile("in_tile");
  for (Halide::Func func : {stored.func(), sums}) {
    func.bound(vector, 0, shape[rank - 2]).bound(lane, 0, shape.back());
    func.vectorize(lane).unroll(vector);
  }
  stored.func().split(row, row, in_tile, height, Halide::TailStrategy::RoundUp).unroll(in_tile);
  sums.compute_at(stored.func(), row).bound_extent(row, height).unroll(row);
  sums.update()
      .reorder(joined(std::vector<Halide::VarOrRVar>{lane, vector}, inside(row, loop)))
      .vectorize(lane)
      .unroll(vector)
      .unroll(row);
  return stored;
}

void transpose_in_registers(const Kernel& k, const Tensor& stage, int axis) {
  const Halide::Var along = axis_var(axis);
  const Halide::Var across = axis_var(stage.rank() - 1);
  const Dim& extent = stage.extent(axis);
  Halide::Func func = stage.func();
  func.bound(across, 0, stage.extent(-1)).bound(along, 0, extent);
  // Halide merges the strided stores into one, unless they are masked.
  if (!extent.is_constant() || extent.value() < 4) {
    func.vectorize(across);
    return;
  }
  vectorize_axis(func, axis, extent, k.lanes(stage.dtype()));
  std::vector<Halide::VarOrRVar> order{Halide::Var("lane"), across};
  for (int between = stage.rank() - 2; between > axis; --between)
    order.emplace_back(axis_var(between));
  func.reorder(order).unroll(across);
}

void gather_filters(const Tensor& panels) {
  const int last = panels.rank() - 1;
  std::vector<Halide::VarOrRVar> order{axis_var(last)};
  for (int axis = last - 2; axis > 2; --axis) order.emplace_back(axis_var(axis));
  order.emplace_back(axis_var(last - 1));
  panels.func().bound(axis_var(last), 0, panels.extent(last)).reorder(order).vectorize(order[0]);
}

}  // namespace fusewright
