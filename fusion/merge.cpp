#include <fusewright/fusion/merge.h>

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

std::string structure_of(const Group& group) {
  std::map<Value, size_t> numbers;
  std::string text;
  for (const Value& input : group.inputs) {
    numbers.emplace(input, numbers.size());
    text += fmt::format("{} {};", input.type(), storage_of(input).node().constant.has_value());
  }
  const auto list = [&](const std::vector<Value>& values) {
    for (const Value& value : values) text += fmt::format(" %{}", numbers.at(value));
  };
  for (const Node* node : group.nodes) {
    text += fmt::format("\n{}", node->op->name);
    list(node->operands);
    for (const auto& [name, attr] : node->attrs) text += " " + to_string(attr);
    for (const Value& result : node->results()) numbers.emplace(result, numbers.size());
  }
  text += '\n';
  list(group.outputs);
  return text;
}

}  // namespace fusewright
