#include <fusewright/frontends/onnx/old_opsets.h>

#include <fusewright/ops/ops.h>

namespace fusewright::onnx {
namespace {

/// Removes an integer attribute.
std::optional<int64_t> take_integer(NodeProto& node, const std::string& name) {
  const auto entry = node.attributes.extract(name);
  if (entry.empty()) return std::nullopt;
  require(std::holds_alternative<int64_t>(entry.mapped()), "attribute {:?} has the wrong type",
          name);
  return std::get<int64_t>(entry.mapped());
}

/// Old broadcasts align the second operand with an axis of the first, and not with its end.
void align_second_operand(std::vector<std::optional<Value>>& operands, int64_t axis) {
  require(operands.size() == 2 && operands[0] && operands[1], "takes two operands");
  const Value b = *operands[1];
  const int after = operands[0]->rank() - normalize_axis(axis, operands[0]->rank()) - b.rank();
  require(after >= 0, "{} does not fit {} at axis {}", b.shape(), operands[0]->shape(), axis);
  operands[1] = reshape(b, joined(b.shape(), Shape(after, 1)));
}

}  // namespace

void upgrade_to_opset_7(int64_t opset, NodeProto& node,
                        std::vector<std::optional<Value>>& operands) {
  const std::string& op = node.op_type;
  node.attributes.erase("consumed_inputs");
  node.attributes.erase("output_sequence");
  if (take_integer(node, "broadcast").value_or(0) != 0) {
    if (const auto axis = take_integer(node, "axis")) align_second_operand(operands, *axis);
  }
  if (op == "BatchNormalization" || op == "Dropout")
    require(take_integer(node, "is_test").value_or(0) != 0, "training mode is not supported");
  if (op == "PRelu" && operands.size() == 2 && operands[0] && operands[1] &&
      operands[0]->rank() > 2 && operands[1]->rank() == 1) {
    align_second_operand(operands, 1);
  }
  if (op == "Concat" && opset < 4) node.attributes.emplace("axis", int64_t{1});
  if (op == "Selu" && opset < 6) node.attributes.insert({{"alpha", 1.6732}, {"gamma", 1.0507}});
  require(op != "Tile" || opset >= 6, "its form before opset 6 is not supported");
}

}  // namespace fusewright::onnx
