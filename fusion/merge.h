#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/trace.h>
#include <fusewright/fusion/group.h>

namespace fusewright {

/// Composes a group's algorithms, each on its producers' tensors, into the current trace. `inputs`
/// stand for `group.inputs`. Returns the tensors of `outputs`, with everything still unscheduled.
std::vector<Tensor> merge(const Group& group, const std::vector<Tensor>& inputs,
                          const std::vector<Value>& outputs);

/// The tensors for `group.inputs`, in the current trace: arguments, and for a GPU some literals.
struct GroupInputs {
  GroupInputs(const Group& group, const Processor& processor);

  std::vector<Tensor> tensors;
  std::map<std::string, int> positions;  ///< Of each argument among the inputs, by its buffer.
  std::set<std::string> constant_buffers;
};

/// The inputs that are literals, with their values. A GPU's templates need to see the zero that
/// pads an operand, and the scale and the -inf of attention.
std::string literals_of(const Group& group, const Processor& processor);

/// All that decides a group's kernels, but for its literals. Names are no part of it.
std::string structure_of(const Group& group);

}  // namespace fusewright
