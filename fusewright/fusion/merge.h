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

/// All that decides a group's kernels. Names are no part of it.
std::string structure_of(const Group& group);

/// Runs the schedule of the group's nest, which for one anchor is the anchor's own or else its
/// family's. Schedules do not compose, so no other member's runs.
void schedule(Kernel& kernel, const Group& group);

}  // namespace fusewright
