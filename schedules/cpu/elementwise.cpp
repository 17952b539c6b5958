// out[i] = f(operands at i)
//
//   task (parallel): some rows, or a run of one long row
//     row; or where an operand is read across its rows, a square tile
//       vector
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

namespace {

std::vector<int> vector_counts(const Kernel& k, const Expr& value, const Dim& extent) {
  if (k.isa() == Isa::baseline || !gains_by_interleaving(value)) return {1, 2, 4};
  if ((extent - 256).is_nonnegative()) return {4, 2, 1};
  return {2, 1, 4};
}

}  // namespace

void schedule_elementwise(Kernel& k) {
  Halide::Func out = k.output();
  const std::optional<int> inner = innermost_axis(k.shape());
  if (!inner || product(k.shape()) == 0) return;
  const Dim& extent = k.shape()[*inner];
  const Expr value = ir::expand(k.results()[0](axis_vars(k.rank())));
  const int vectors = k.knob("vectors", vector_counts(k, value, extent));
  const int width = fit_width(k.lanes() * vectors, extent);
  vectorize_axis(out, *inner, extent, width);

  // A long row is cut into runs, so that one row can occupy every thread.
  const Halide::Var x = axis_var(*inner);
  const Halide::Var run("run");
  Shape extents = k.shape();
  // The grain is for a copy, which takes as long as a dozen operations do.
  int operations = 0;
  for (const Tensor& result : k.results()) {
    const Expr own = ir::expand(result(axis_vars(k.rank())));
    operations = std::max(operations, ir::count_operations(own));
  }
  Shape work{min(extent, task_grain), std::max(operations / 12, 1)};
  if (const std::optional<int> across = transposed_axis(k, *inner)) {
    const Halide::Var in_tile("in_tile");
    const int tile = k.knob("transpose_tile", {16, 8, 32});
    out.split(axis_var(*across), axis_var(*across), in_tile, tile,
              Halide::TailStrategy::GuardWithIf);
    std::vector<Halide::VarOrRVar> order{in_tile, x};
    for (int axis = *inner - 1; axis >= 0; --axis) order.emplace_back(axis_var(axis));
    out.reorder(order);
    work.emplace_back(tile);
    extents[*across] = ceil_div(extents[*across], tile);
  } else {
    unroll_if_choosing(k, *inner, width);
    prefetch_ahead(k, out, value, k.shape(), width, 1024);
  }
  if (!(task_grain - extent).is_nonnegative()) {
    out.split(x, run, x, task_grain / width, Halide::TailStrategy::GuardWithIf);
    out.never_partition({run});
    std::vector<Halide::VarOrRVar> outer{run};
    for (int axis = *inner - 1; axis >= 0; --axis) outer.emplace_back(axis_var(axis));
    parallelize(out, outer, work);
  } else if (*inner > 0) {
    parallelize_axes(out, axis_range(0, *inner), extents, work);
  }
}

}  // namespace fusewright
