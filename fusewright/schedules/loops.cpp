#include <fusewright/schedules/loops.h>

#include <bit>

namespace fusewright {

using Halide::TailStrategy;
using Halide::VarOrRVar;

std::optional<int> innermost_axis(const Shape& shape) {
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    if (shape[axis] != 1) return axis;
  }
  return std::nullopt;
}

int fit_width(int width, const Dim& extent) {
  if (!extent.is_constant() || extent.value() >= width) return width;
  return static_cast<int>(std::bit_floor(std::max<uint64_t>(extent.value(), 1)));
}

Halide::Stage last_update(Halide::Func func) {
  return func.update(func.num_update_definitions() - 1);
}

std::vector<VarOrRVar> inside(const Halide::Var& variable, const Halide::RDom& domain) {
  std::vector<VarOrRVar> order{variable};
  for (int i = 0; i < domain.dimensions(); ++i) order.emplace_back(domain[i]);
  return order;
}

void vectorize_axis(Halide::Func func, int axis, const Dim& extent, int width) {
  // Computing the last vector twice beats masking it, but needs a whole vector to exist.
  const Halide::Var lane("lane");
  func.split(axis_var(axis), axis_var(axis), lane, fit_width(width, extent),
             extent.is_constant() ? TailStrategy::ShiftInwards : TailStrategy::GuardWithIf)
      .vectorize(lane);
}

void vectorize_rows(const Kernel& k, Halide::Stage stage, const Halide::Var& x) {
  const Halide::Var lane("lane");
  stage.split(x, x, lane, k.lanes(), TailStrategy::GuardWithIf).vectorize(lane);
}

VarOrRVar parallelize(Halide::Stage stage, const std::vector<VarOrRVar>& loops, const Shape& work,
                      int64_t grain) {
  const bool reducing = loops[0].is_rvar;
  VarOrRVar all = loops[0];
  for (size_t i = 1; i < loops.size(); ++i) {
    const VarOrRVar fused(fmt::format("fused{}", i), reducing);
    stage.fuse(all, loops[i], fused);
    all = fused;
  }
  Expr each = Expr(int64_t{1});
  for (const Dim& factor : work) each *= Halide::cast<int64_t>(max(factor, 1));
  const Expr per_task = Halide::cast<int32_t>(Halide::max(Expr(grain) / each, 1));

  const VarOrRVar task("task", reducing);
  VarOrRVar iteration("iteration", reducing);
  stage.split(all, task, iteration, per_task, TailStrategy::GuardWithIf)
      .parallel(task)
      .never_partition({task, iteration});
  return iteration;
}

}  // namespace fusewright
