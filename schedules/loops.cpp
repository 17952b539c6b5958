#include <fusewright/schedules/loops.h>

#include <algorithm>
#include <bit>
#include <ranges>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>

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

int at_most(int count, const Dim& limit) {
  return limit.is_constant() ? static_cast<int>(std::clamp<int64_t>(limit.value(), 1, count))
                             : count;
}

bool when_at_most(Kernel& k, const Dim& count, const Dim& limit) {
  return typical_value(limit - count, 1) >= 0 && k.trace().when(limit - count);
}

std::vector<int> by_waste(std::vector<int> choices, const Dim& extent, int grades,
                          const std::function<int(int)>& size) {
  if (!extent.is_constant() || extent == 0) return choices;
  std::ranges::stable_sort(choices, {}, [&](int choice) {
    return (ceil_div(extent, size(choice)) * size(choice) * grades / extent).value();
  });
  return choices;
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
  vectorize_rows(std::move(stage), x, k.lanes());
}

void vectorize_rows(Halide::Stage stage, const Halide::Var& x, int width) {
  const Halide::Var lane("lane");
  stage.split(x, x, lane, width, TailStrategy::GuardWithIf).vectorize(lane);
}

bool gains_by_interleaving(const Expr& value) {
  const int operations = ir::count_operations(value);
  return operations > 12 && operations <= 200;
}

int staging_lanes(const Kernel& k, const Tensor& stage) {
  if (!gains_by_interleaving(ir::expand(stage(axis_vars(stage.rank()))))) return k.lanes();
  const auto divides = [&](int count) { return stage.extent(-1) % (count * k.lanes()) == 0; };
  return k.lanes() * (divides(4) ? 4 : divides(2) ? 2 : 1);
}

void unroll_if_choosing(Kernel& k, int axis, int width) {
  const Dim& extent = k.shape()[axis];
  if (!extent.is_constant() || extent.value() > longest_unrolled_row || extent.value() <= width)
    return;
  const auto is_elsewhere = [&](const ir::Read& read) {
    return !read.index.empty() && ir::as_variable(read.index.back()).empty() &&
           ir::reads_in(read.index.back()).empty() &&
           axes_in(read.index.back(), k.rank()) == Axes{axis};
  };
  const Expr value = ir::expand(k.results()[0](axis_vars(k.rank())));
  if (std::ranges::any_of(ir::reads_in(value), is_elsewhere)) k.output().unroll(axis_var(axis));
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

VarOrRVar parallelize_axes(const Halide::Func& func, Axes axes, const Shape& extents, Shape work) {
  std::optional<VarOrRVar> innermost;
  const auto fits = [&](int axis) {
    return (task_grain - product(work) * extents[axis]).is_nonnegative();
  };
  for (; !axes.empty() && fits(axes.back()); axes.pop_back()) {
    if (!innermost) innermost = axis_var(axes.back());
    Halide::Func(func).never_partition({axis_var(axes.back())});
    work.push_back(extents[axes.back()]);
  }
  if (axes.empty()) return innermost.value();
  // To take a fused loop apart by symbolic extents costs divisions, so a run of rows shares them.
  if (!is_constant(only(extents, Axes(axes.begin() + 1, axes.end()))) &&
      !(product(work) - task_grain / 2).is_nonnegative()) {
    const Halide::Var row = axis_var(axes.back());
    const Halide::Var in_run("in_run_of_rows");
    const Dim run = max(task_grain / max(product(work), 1), 1);
    Halide::Func(func)
        .split(row, row, in_run, run, TailStrategy::GuardWithIf)
        .never_partition({in_run});
    work.push_back(min(run, extents[axes.back()]));
    innermost = innermost.value_or(in_run);
  }
  std::vector<VarOrRVar> loops;
  for (const int axis : std::views::reverse(axes)) loops.emplace_back(axis_var(axis));
  return innermost.value_or(parallelize(func, loops, work));
}

}  // namespace fusewright
