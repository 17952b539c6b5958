#include <fusewright/frontends/onnx/node_view.h>

#include <algorithm>

namespace fusewright::onnx {

Value NodeView::operator[](size_t operand) const {
  require(has(operand), "operand {} is missing", operand);
  return tensors({operands_[operand].value()})[0];
}

Values NodeView::tensors(Values values) const {
  const auto is_other = [&](Value value) { return non_tensors().contains(value); };
  require(std::ranges::none_of(values, is_other),
          "a sequence or an empty optional is not supported here");
  return values;
}

const Sequence& NodeView::sequence(size_t operand) const {
  require(has(operand), "operand {} is missing", operand);
  return non_tensors().sequence(operands_[operand].value());
}

bool NodeView::decide(Value condition) {
  require(condition.dtype() == DType::boolean && product(condition.shape()) == 1,
          "the condition {:?} is {} but must be one bool", condition.label(), condition.type());
  if (const std::optional<Array> fixed = known().find_constant(condition))
    return fixed->integer(0) != 0;
  if (decided_ == context_.outcomes.size()) throw Fork(condition);
  return context_.outcomes[decided_++];
}

Values NodeView::any_operands(size_t first) const {
  size_t count = operands_.size();
  while (count > 0 && !has(count - 1)) --count;
  Values values;
  for (size_t i = first; i < count; ++i) {
    require(has(i), "operand {} is missing", i);
    values.push_back(operands_[i].value());
  }
  return values;
}

Shape NodeView::dims(size_t operand) const {
  return known().dims((*this)[operand], KnownValues::Sign::any);
}

Shape NodeView::sizes(size_t operand) const {
  return known().dims((*this)[operand], KnownValues::Sign::nonnegative);
}

Dim NodeView::size(size_t operand) const {
  const Shape list = sizes(operand);
  require(list.size() == 1, "operand {} is {} but must be one integer", operand, list);
  return list[0];
}

std::optional<std::vector<int64_t>> NodeView::fixed_list(const std::string& attribute,
                                                         size_t operand) {
  if (!has(operand)) return find<std::vector<int64_t>>(attribute);
  const Array array = constant(operand);
  require(is_integer(array.dtype()), "{} is {} but must be integers", attribute, array.type());
  std::vector<int64_t> values(array.size());
  for (int64_t i = 0; i < array.size(); ++i) values[i] = array.integer(i);
  return values;
}

std::string NodeView::choice(const std::string& name, const std::vector<std::string>& choices) {
  std::string text = find<std::string>(name).value_or(choices[0]);
  require(std::ranges::count(choices, text) > 0, "attribute {:?} is {:?} but must be one of {}",
          name, text, choices);
  return text;
}

Values NodeView::call(const std::string& name, const Values& inputs) {
  return context_.import(*get<std::shared_ptr<const GraphProto>>(name), inputs);
}

std::optional<Shape> NodeView::list(const std::string& attribute, size_t operand) {
  if (const auto values = find<std::vector<int64_t>>(attribute)) {
    return Shape(values->begin(), values->end());
  }
  return has(operand) ? std::optional(dims(operand)) : std::nullopt;
}

std::optional<Value> NodeView::tensor_value(const std::string& name) {
  const std::optional<TensorBytes> bytes = find<TensorBytes>(name);
  if (!bytes) return std::nullopt;
  const TypedValue imported = import_tensor(graph(), context_.model, *bytes);
  narrow_result_ = imported.narrow;
  return imported.value;
}

Attrs NodeView::attrs() {
  Attrs attrs;
  for (const auto& [name, attribute] : proto_.attributes) {
    if (asked_.contains(name)) continue;
    if (const auto* integer = std::get_if<int64_t>(&attribute)) attrs[name] = *integer;
    if (const auto* number = std::get_if<double>(&attribute)) attrs[name] = *number;
    if (const auto* text = std::get_if<std::string>(&attribute)) attrs[name] = *text;
    if (const auto* list = std::get_if<std::vector<int64_t>>(&attribute)) {
      attrs[name] = Shape(list->begin(), list->end());
    }
    if (attrs.contains(name)) asked_.insert(name);
  }
  return attrs;
}

void NodeView::require_all_attributes_read() const {
  for (const auto& [name, attribute] : proto_.attributes) {
    require(asked_.contains(name), "attribute {:?} is not supported", name);
  }
}

}  // namespace fusewright::onnx
