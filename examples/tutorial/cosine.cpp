// Lessons 1, 2 and 4: the op, and the same op with schedules of its own.
#include "cosine.h"

#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>

namespace fusewright {
namespace {

const Op<Cosine> cosine{{.name = "cosine", .examples = {{{f32({"n", "d"}), f32({"n", "d"})}}}}};

struct ScheduledCosine : Cosine {
  void schedule(Kernel& k) const {
    const int width = k.knob("vectors", {2, 1, 4}) * k.lanes();
    const Halide::LoopLevel row = split_rows(k, {}, width);
    for (const char* name : {"ab", "aa", "bb"}) reduce_across_lanes(k, k.stage(name), row, width);
  }

  void gpu_schedule(Kernel& k) const { gpu::schedule_rows(k, k.knob("row_threads", {32, 128})); }
};

const Op<ScheduledCosine> scheduled_cosine{{.name = "scheduled_cosine"}};

}  // namespace
}  // namespace fusewright
