#include <fusewright/schedules/gpu/families.h>

#include <fusewright/dsl/halide_ir.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/products.h>
#include <fusewright/schedules/survey.h>

namespace fusewright::gpu {

void schedule_family(Kernel& k, Family family) {
  // A kernel for only some results of an op may lack the structure that the whole op has.
  const std::vector<const Stage*> anchors = find_anchors(k.trace(), k.results());
  if (family == Family::join && anchors.size() == 1) {
    gpu::schedule_join(k, *anchors[0]);
  } else if (const auto form =
                 family == Family::contraction ? common_form(anchors) : std::nullopt) {
    schedule_tiles(k, anchors, *form);
  } else if (!reductions_in(k).empty()) {
    gpu::schedule_reductions(k);
  } else {
    gpu::schedule_elementwise(k);
  }
}

void spread_loops(Halide::Stage stage, const std::vector<Halide::VarOrRVar>& loops) {
  if (loops.empty()) return;
  Halide::VarOrRVar all = loops[0];
  for (size_t i = 1; i < loops.size(); ++i) {
    const Halide::VarOrRVar fused(fmt::format("fused{}", i), all.is_rvar || loops[i].is_rvar);
    stage.fuse(all, loops[i], fused);
    all = fused;
  }
  const Halide::VarOrRVar block("block", all.is_rvar);
  const Halide::VarOrRVar thread("thread", all.is_rvar);
  stage.split(all, block, thread, block_threads, Halide::TailStrategy::GuardWithIf)
      .gpu_blocks(block)
      .gpu_threads(thread);
}

void place_remaining_stages(Kernel& k) {
  for (const Stage* stage : k.stages_in_use()) {
    Halide::Func func = stage->func;
    if (!func.has_update_definition() || ir::is_placed(func)) continue;
    func.compute_root();
    for (int update = -1; update < func.num_update_definitions(); ++update) {
      Halide::Stage definition = update < 0 ? Halide::Stage(func) : func.update(update);
      const auto [independent, ordered] = ir::loops_of(definition);
      if (!independent.empty() && !ordered.empty())
        definition.reorder(joined(ordered, independent));
      spread_loops(definition, independent);
    }
  }
}

}  // namespace fusewright::gpu
