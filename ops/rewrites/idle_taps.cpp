// On an image that is smaller than a window's reach, the outer taps only ever meet the padding. So
// it is with the widest dilations of DeepLab's pyramid.
#include <algorithm>
#include <cmath>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

bool is_zero_padding(Value value) {
  if (!is_op(value, "pad") || value.node().operands.size() != 2) return false;
  const auto& between = std::get<Shape>(value.node().attrs.at("between"));
  return number_in(operand_of(value, 1)) == 0 &&
         std::ranges::count(between, 0) == std::ssize(between);
}

std::optional<Value> drop_idle_taps(Match& match) {
  const Value conv = match.root;
  if (!is_op(conv, "unpadded_conv") || !is_zero_padding(operand_of(conv))) return std::nullopt;
  const Node& padded = operand_of(conv).node();
  const auto entry = [](const Node& node, const char* name, int i, int usual) {
    const auto& list = std::get<Shape>(node.attrs.at(name));
    return list.empty() ? Dim(usual) : list[i];
  };
  const Shape& all = operand_of(conv, 1).shape();
  Shape first(all.size(), 0);
  Shape count = all;
  Padding padding;
  for (int axis = 0; axis < conv.rank(); ++axis) {
    Dim& before = padding.before.emplace_back(entry(padded, "before", axis, 0));
    Dim& after = padding.after.emplace_back(entry(padded, "after", axis, 0));
    const Dim& extent = padded.operands[0].shape()[axis];
    if (axis < 2 || !is_constant({extent, before, after, all[axis]})) continue;
    const Dim dilation = entry(conv.node(), "dilations", axis - 2, 1);
    const Dim travel = (conv.shape()[axis] - 1) * entry(conv.node(), "strides", axis - 2, 1);
    const Dim last = min((before + extent - 1) / dilation, all[axis] - 1);
    first[axis] = max(ceil_div(before - travel, dilation), 0);
    count[axis] = last - first[axis] + 1;
    if (count[axis].value() < 1) return std::nullopt;
    before = before - first[axis] * dilation;
    after = after - (all[axis] - 1 - last) * dilation;
  }
  // A weight that is not finite would make a NaN of the padding.
  if (count == all || !is_constant_below(operand_of(conv, 1), INFINITY)) return std::nullopt;

  std::vector<Value> operands{
      pad(match.keep(padded.operands[0]), padding, match.keep(padded.operands[1]))};
  for (const Value operand : without(conv.node().operands, {0}))
    operands.push_back(match.keep(operand));
  for (int axis = 2; axis < conv.rank(); ++axis)
    operands[1] = slice(operands[1], axis, first[axis], count[axis]);
  return operands[0].graph().apply(*conv.node().op, operands, conv.node().attrs)[0];
}

const bool tap_rewrites =
    register_rewrite({"taps that meet only padding", Rewrite::rounding, drop_idle_taps});

}  // namespace
}  // namespace fusewright
