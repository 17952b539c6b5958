#include <fusewright/frontends/onnx/node_view.h>

#include <fusewright/frontends/onnx/tensor_proto.h>

namespace fusewright::onnx {

Value NodeView::operator[](size_t operand) const {
  require(has(operand), "operand {} is missing", operand);
  return operands_[operand].value();
}

std::vector<Value> NodeView::operands() const {
  size_t count = operands_.size();
  while (count > 0 && !has(count - 1)) --count;
  std::vector<Value> values;
  values.reserve(count);
  for (size_t i = 0; i < count; ++i) values.push_back((*this)[i]);
  return values;
}

std::optional<Shape> NodeView::list(const std::string& attribute, size_t operand) {
  if (const auto values = find<std::vector<int64_t>>(attribute)) {
    return Shape(values->begin(), values->end());
  }
  return has(operand) ? std::optional(dims(operand)) : std::nullopt;
}

std::optional<Array> NodeView::tensor(const std::string& name) {
  const std::optional<TensorBytes> bytes = find<TensorBytes>(name);
  if (!bytes) return std::nullopt;
  return decode(*bytes, model_.file, model_.path.parent_path());
}

Attrs NodeView::attrs() {
  Attrs attrs;
  for (const auto& [name, attribute] : proto_.attributes) {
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
