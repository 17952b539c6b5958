#include <fusewright/schedules/gpu/families.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/simt/tile.h>
#include <fusewright/schedules/gpu/templates/templates.h>
#include <fusewright/schedules/products.h>

namespace fusewright::gpu {
namespace {

void schedule_gemm(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form,
                   const std::optional<GatheredRows>& rows = std::nullopt) {
  const MatrixView view(stages[0]->type.shape, form);
  require(!rows || !view.swapped, "rows can be chosen only if the columns are the last axis");
  if (k.style() == GpuStyle::any_geometry || !try_gemm(k, stages, view, rows)) {
    k.add_note(
        "it does not use tensor cores, which take f32, f16, bf16 and bytes, and operands "
        "that need no reduction of their own");
    schedule_simt_gemm(k, stages, view, rows);
  }
}

}  // namespace

void schedule_contraction(Kernel& k, const Stage& stage, const std::optional<GatheredRows>& rows) {
  const std::optional<Contraction> form = as_contraction(stage);
  if (!form) fail("stage {:?} is no matrix product", stage.name);
  schedule_gemm(k, {&stage}, *form, rows);
}

void schedule_attention(Kernel& k) {
  std::vector<const Stage*> products;
  for (const Stage& stage : k.trace().stages) {
    if (stage.reduction && stage.owner->access.family == Family::contraction) {
      products.push_back(&stage);
    }
  }
  ensure(products.size() == 2, "attention has two products");
  if (!gpu::try_flash_attention(k, *products[0], *products[1])) {
    schedule_simt_attention(k, *products[0], *products[1]);
  }
}

void schedule_family(Kernel& k, Family family) {
  if (family == Family::recurrence && gpu::try_recurrence(k)) return;
  // A kernel for only some results of an op may lack the structure that the whole op has.
  const std::vector<const Stage*> anchors = find_anchors(k.trace(), k.results());
  if (family == Family::join && anchors.size() == 1) {
    gpu::schedule_join(k, *anchors[0]);
  } else if (const auto form =
                 family == Family::contraction ? common_form(anchors) : std::nullopt) {
    schedule_gemm(k, anchors, *form);
  } else if (!reductions_in(k).empty()) {
    gpu::schedule_reductions(k);
  } else if (!try_scan(k) && !try_scatter(k)) {
    gpu::schedule_elementwise(k);
  }
}

// Lowering makes the blocks. Halide's own guard for a last block that is not full can end up inside
// a loop whose bounds are loaded from memory.
void spread_loops(Halide::Stage stage, const std::vector<Halide::VarOrRVar>& loops) {
  for (const Halide::VarOrRVar& loop : loops) stage.gpu_threads(loop);
}

void place_remaining_stages(Kernel& k) {
  if (!k.has_output()) return;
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
