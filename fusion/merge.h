#pragma once

#include <map>
#include <vector>

#include <fusewright/dsl/halide/trace.h>
#include <fusewright/fusion/group.h>

namespace fusewright {

/// Composes a group's algorithms, each on its producers' tensors, into the current trace. `inputs`
/// stand for `group.inputs`. Returns the tensors of `outputs`, with everything still unscheduled.
std::vector<Tensor> merge(const Group& group, const std::vector<Tensor>& inputs,
                          const std::vector<Value>& outputs);

/// All that decides a group's kernels. Names are no part of it.
std::string structure_of(const Group& group);

}  // namespace fusewright
