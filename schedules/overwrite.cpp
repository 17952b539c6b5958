#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

const Scattered& overwrite_of(const Stage& stage) {
  if (!stage.scatter || stage.scatter->merged.defined())
    fail("stage {:?} is no scatter that overwrites", stage.name);
  return *stage.scatter;
}

Halide::Stage write_update(Kernel& k, const Stage& stage, const Index& update) {
  const Scattered& scatter = overwrite_of(stage);
  Index target;
  target.reserve(scatter.target.size());
  for (const Tensor& coordinate : scatter.target) target.push_back(ir::expand(coordinate(update)));
  return k.write(target, {{&stage, ir::expand(scatter.updates(update))}});
}

}  // namespace

void schedule_overwrite(Kernel& k, const Stage& stage) {
  const Shape& shape = overwrite_of(stage).updates.shape();
  const Shape extents = joined(Shape{1}, shape);
  const Halide::RDom loops = domain(halide_order({extents.begin(), extents.end()}));
  Halide::Stage update = write_update(k, stage, without(halide_order(variables_of(loops)), {0}));
  if (shape.empty()) return;
  const Halide::RVar lane("lane");
  update
      .split(loops.x, loops.x, lane, fit_width(k.lanes(), shape.back()),
             Halide::TailStrategy::GuardWithIf)
      .vectorize(lane);
  std::vector<Halide::VarOrRVar> rows;
  for (int i = 1; i < loops.dimensions(); ++i) rows.emplace_back(loops[i]);
  parallelize(update, rows, {shape.back()});
}

void gpu::schedule_overwrite(Kernel& k, const Stage& stage) {
  spread(k, overwrite_of(stage).updates.shape(),
         [&](const Index& update) { return write_update(k, stage, update); });
}

}  // namespace fusewright
