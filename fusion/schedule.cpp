#include <fusewright/fusion/schedule.h>

#include <fusewright/schedules/cpu/coalesce.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/packed_operand.h>

namespace fusewright {

void schedule(Kernel& kernel, const Group& group) {
  const Node& anchor = *group.anchor;
  try {
    const bool on_gpu = kernel.processor().gpu.has_value();
    const auto& own = on_gpu ? anchor.op->gpu_schedule : anchor.op->schedule;
    read_tied_tables_packed(kernel);
    if (!on_gpu && group.has_sparse_operand()) kernel.expect_zeros();
    if (group.is_in_loop) kernel.expect_repeats();
    if (group.nest == Nest::attention) {
      (on_gpu ? gpu::schedule_attention : schedule_attention)(kernel);
    } else if (own && kernel.shape() == anchor.types[0].shape) {
      own(anchor.attrs, kernel);
    } else if (on_gpu) {
      gpu::schedule_family(kernel, anchor.access.family);
    } else {
      coalesce_axes(kernel);
      schedule_family(kernel, anchor.access.family);
    }
    (on_gpu ? gpu::place_remaining_stages : place_remaining_stages)(kernel);
  } catch (const Halide::Error& error) {
    fail("{}: Halide refused the schedule: {}", anchor.describe(), cause_of(error));
  } catch (const Error& error) {
    fail("{}: {}", anchor.describe(), error.what());
  }
}

}  // namespace fusewright
