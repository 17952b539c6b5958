#include <fusewright/schedules/families.h>

#include <fusewright/dsl/anchor.h>

namespace fusewright {

void schedule_family(Kernel& k, Family family) {
  stage_windowed_operands(k);
  // A kernel for only some results of an op may lack the structure that the whole op has.
  const Stage* anchor = find_anchor(k.trace(), k.results());
  if (family == Family::join && anchor != nullptr) {
    schedule_join(k, *anchor);
  } else if (family == Family::contraction && anchor != nullptr && as_contraction(*anchor)) {
    schedule_contraction(k, *anchor);
  } else if (family == Family::contraction || family == Family::reduction) {
    schedule_reductions(k);
  } else {
    schedule_elementwise(k);
  }
}

}  // namespace fusewright
