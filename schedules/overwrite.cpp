// out[target(u)] = merge(out[target(u)], updates[u]), where `out` already holds the operand.
//
//   each update u, and no other element of the output
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

const Scattered& scatter_of(const Stage& stage) {
  if (!stage.scatter) fail("stage {:?} is no scatter", stage.name);
  return *stage.scatter;
}

const Scattered& overwrite_of(const Stage& stage) {
  require(!scatter_of(stage).merged.defined(), "stage {:?} does not overwrite", stage.name);
  return scatter_of(stage);
}

Index target_of(const Scattered& scatter, const Index& update) {
  Index target;
  target.reserve(scatter.target.size());
  for (const Tensor& coordinate : scatter.target) target.push_back(ir::expand(coordinate(update)));
  return target;
}

Halide::Stage write_update(Kernel& k, const Stage& stage, const Index& update) {
  const Scattered& scatter = scatter_of(stage);
  const Index target = target_of(scatter, update);
  const Expr value = ir::expand(scatter.updates(update));
  return k.write(target, {{&stage, scatter.merge(k.written(target), value)}});
}

/// Writes the updates in row-major order, with the last axis in vectors of up to `lanes`. Returns
/// the loops outside that axis, innermost first.
std::vector<Halide::VarOrRVar> write_updates(Kernel& k, const Stage& stage, int lanes) {
  const Shape extents = joined(Shape{1}, scatter_of(stage).updates.shape());
  const Halide::RDom loops = domain(halide_order({extents.begin(), extents.end()}));
  Halide::Stage update = write_update(k, stage, without(halide_order(variables_of(loops)), {0}));
  if (const int width = fit_width(lanes, extents.back()); width > 1) {
    const Halide::RVar lane("lane");
    update.split(loops.x, loops.x, lane, width, Halide::TailStrategy::GuardWithIf).vectorize(lane);
  }
  std::vector<Halide::VarOrRVar> rows;
  for (int i = 1; i < loops.dimensions(); ++i) rows.emplace_back(loops[i]);
  return rows;
}

}  // namespace

void schedule_overwrite(Kernel& k, const Stage& stage) {
  const Shape& shape = overwrite_of(stage).updates.shape();
  const std::vector<Halide::VarOrRVar> rows = write_updates(k, stage, k.lanes());
  if (!rows.empty()) parallelize(last_update(k.output()), rows, {shape.back()});
}

void schedule_scatter(Kernel& k, const Stage& stage) {
  // The updates of a row cannot collide if each goes to its own column.
  const Index update = axis_vars(scatter_of(stage).updates.rank());
  const Index target = target_of(scatter_of(stage), update);
  const bool keeps_column =
      !update.empty() && !target.empty() && ir::same_index({target.back()}, {update.back()});
  write_updates(k, stage, keeps_column ? k.lanes() : 1);
}

void gpu::schedule_overwrite(Kernel& k, const Stage& stage) {
  spread(k, overwrite_of(stage).updates.shape(),
         [&](const Index& update) { return write_update(k, stage, update); });
}

}  // namespace fusewright
