#pragma once

#include <map>
#include <vector>

#include <fusewright/dsl/trace.h>
#include <fusewright/fusion/group.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// Composes a group's algorithms, each on its producers' tensors, into the current trace. `inputs`
/// stand for `group.inputs`. Returns the tensors of `outputs`, with everything still unscheduled.
std::vector<Tensor> merge(const Group& group, const std::vector<Tensor>& inputs,
                          const std::vector<Value>& outputs);

/// Runs the anchor's schedule, or else its family's, on the kernel's output. Schedules do not
/// compose, so no other member's runs.
void schedule(Kernel& kernel, const Node& anchor);

}  // namespace fusewright
