#include <fusewright/fusion/merge.h>

#include <cmath>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/score.h>

namespace fusewright {
namespace {

/// Null unless it is to be a literal.
const Array* literal_in(const Group& group, Value input, const Processor& processor) {
  const std::optional<Array>& constant = storage_of(input).node().constant;
  if (!constant || constant->size() != 1) return nullptr;
  const double value = constant->number(0);
  // A CPU needs to see only the numbers that mask a logit or clear a weight.
  const bool is_special = value == 0 || std::isinf(value) || value <= faint_limit;
  if (!processor.gpu && (group.nest != Nest::attention || !is_special)) return nullptr;
  const bool is_padding =
      group.anchor->access.family == Family::contraction && input.rank() == 0 && value == 0;
  // Halide takes a constant to be no NaN, and the two zeros to be equal.
  const bool is_ordinary = !std::isnan(value) && !(value == 0 && std::signbit(value));
  return is_ordinary && (is_padding || group.nest == Nest::attention) ? &*constant : nullptr;
}

}  // namespace

GroupInputs::GroupInputs(const Group& group, const Processor& processor) {
  Trace& trace = Trace::current();
  for (const Value& input : group.inputs) {
    if (const Array* value = literal_in(group, input, processor)) {
      tensors.push_back(
          compute("literal", input.shape(), [&](const Index&) { return ir::literal_of(*value); }));
      continue;
    }
    tensors.push_back(trace.argument(input.type(), input.label()));
    positions.emplace(trace.buffers.back().name(), static_cast<int>(tensors.size()) - 1);
    if (storage_of(input).node().constant) constant_buffers.insert(trace.buffers.back().name());
  }
}

std::string literals_of(const Group& group, const Processor& processor) {
  std::string text;
  for (size_t i = 0; i < group.inputs.size(); ++i) {
    if (const Array* value = literal_in(group, group.inputs[i], processor)) {
      text += fmt::format("{}={:a},{};", i, value->number(0), value->integer(0));
    }
  }
  return text;
}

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
  text += group.has_sparse_operand() ? "\nsparse" : "\n";
  // An algorithm may count on the guards of its graph.
  if (const Graph* graph = group.anchor->graph; !graph->guards().empty())
    text += fmt::format(" {}", fmt::ptr(graph));
  if (group.is_in_loop) text += " repeated";
  list(group.outputs);
  return text;
}

}  // namespace fusewright
