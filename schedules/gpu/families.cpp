#include <fusewright/schedules/gpu/families.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/products.h>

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

// Lowering makes the blocks. Halide's own guard for a last block that is not full can end up inside
// a loop whose bounds are loaded from memory.
void spread_loops(Halide::Stage stage, const std::vector<Halide::VarOrRVar>& loops) {
  for (const Halide::VarOrRVar& loop : loops) stage.gpu_threads(loop);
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
