#include <fusewright/generators/program/work.h>

#include <map>
#include <ranges>

#include <fusewright/fusion/cost.h>

namespace fusewright {

Work work_of(const Group& group, const std::vector<Value>& outputs) {
  Work work{fmt::format("{} {:?}", group.pattern, group.anchor->name), flops_of(group)};
  if (const Node& anchor = *group.anchor; anchor.op->in_place) {
    // It writes about as much as it reads of its other operands.
    for (const Value& operand : without(anchor.operands, {0}))
      work.bytes = work.bytes + 2 * bytes_of(operand.type());
    return work;
  }
  std::map<Value, Dim> touched;  // elements
  for (const Value& output : outputs) {
    touched[output] = product(output.shape());
    work.bytes = work.bytes + bytes_of(output.type());
  }
  // A lookup or a slice reads no more of its operand than it gives.
  for (const Node* node : std::views::reverse(group.nodes)) {
    const Family family = node->access.family;
    const bool selects = family == Family::gather || node->only_reindexes();
    for (const Value& operand : node->operands) {
      const Dim all = product(operand.shape());
      touched[operand] = selects ? min(touched[operand] + product(node->types[0].shape), all) : all;
    }
  }
  for (const Value& input : group.inputs) {
    work.bytes = work.bytes + touched[input] * size_of(input.dtype());
  }
  return work;
}

Work work_of_loop(const Node& loop, const Dim& flops) {
  const Control& control = loop.control.value();
  const auto& [body, sizes] = control.regions[0];
  const Value& goes_on = body->outputs()[0].value;
  const bool is_counted =
      is_true(loop.operands[0]) && (is_true(goes_on) || goes_on == body->inputs()[0]);
  // A count of trips that stands for "no limit" would overflow the product.
  const bool is_modest = typical_value(control.trips) * typical_value(flops) < 0x1p60;
  return {loop.describe(), is_counted && is_modest ? control.trips * flops.substitute(sizes) : 0};
}

}  // namespace fusewright
