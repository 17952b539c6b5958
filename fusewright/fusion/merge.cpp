#include <fusewright/fusion/merge.h>

#include <fusewright/schedules/families.h>

namespace fusewright {

std::vector<Tensor> merge(const Group& group, const std::vector<Tensor>& inputs,
                          const std::vector<Value>& outputs) {
  std::map<Value, Tensor> tensors;
  for (size_t i = 0; i < inputs.size(); ++i) tensors.emplace(group.inputs[i], inputs[i]);
  const auto lookup = [&](const std::vector<Value>& values) {
    std::vector<Tensor> found;
    found.reserve(values.size());
    for (const Value& value : values) found.push_back(tensors.at(value));
    return found;
  };
  for (const Node* node : group.nodes) {
    const std::vector<Tensor> results = Trace::current().run(*node, lookup(node->operands));
    for (const Value& value : node->results()) tensors.emplace(value, results[value.index()]);
  }
  return lookup(outputs);
}

void schedule(Kernel& kernel, const Node& anchor) {
  try {
    if (anchor.op->schedule && kernel.shape() == anchor.types[0].shape) {
      anchor.op->schedule(anchor.attrs, kernel);
    } else {
      schedule_family(kernel, anchor.access.family);
    }
    place_remaining_stages(kernel);
  } catch (const Halide::Error& error) {
    fail("{}: Halide refused the schedule: {}", anchor.describe(), cause_of(error));
  } catch (const Error& error) {
    fail("{}: {}", anchor.describe(), error.what());
  }
}

}  // namespace fusewright
