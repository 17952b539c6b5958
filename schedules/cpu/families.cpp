#include <fusewright/schedules/families.h>

#include <fusewright/schedules/cpu/scan.h>
#include <fusewright/schedules/cpu/transpose.h>
#include <fusewright/schedules/products.h>

namespace fusewright {

void schedule_family(Kernel& k, Family family) {
  if (try_scan(k) || (family == Family::recurrence && try_recurrence(k))) return;
  stage_windowed_operands(k);
  // A kernel for only some results of an op may lack the structure that the whole op has.
  const std::vector<const Stage*> anchors = find_anchors(k.trace(), k.results());
  if (family == Family::join && anchors.size() == 1) {
    schedule_join(k, *anchors[0]);
  } else if (const auto form =
                 family == Family::contraction ? common_form(anchors) : std::nullopt) {
    schedule_products(k, anchors, *form);
  } else if (family == Family::contraction || family == Family::reduction) {
    schedule_reductions(k);
  } else if (!try_transpose(k)) {
    schedule_elementwise(k);
  }
}

}  // namespace fusewright
