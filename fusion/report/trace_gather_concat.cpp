#include <fusewright/fusion/report/trace_gather_concat.h>

#include <fusewright/fusion/nest.h>

namespace fusewright {

void trace_gather_concat(const Group& group) {
  if (!is_gather_concat(group)) return;
  int gathers = 0;
  std::set<int> gather_axes;
  std::set<int> concat_axes;
  // A gather indexes its axis by data, and a concat shifts its own.
  const auto note = [](const Node& node, AxisAccess::Kind kind, std::set<int>& axes) {
    for (const Access& access : node.access.accesses) {
      for (int axis = 0; axis < std::ssize(access.axes); ++axis) {
        if (access.axes[axis].kind == kind) axes.insert(axis);
      }
    }
  };
  for (const Node* node : group.nodes) {
    if (node->access.family != Family::gather) continue;
    ++gathers;
    note(*node, AxisAccess::data, gather_axes);
  }
  note(*group.anchor, AxisAccess::reindexed, concat_axes);
  fmt::print(stderr, "gather-concat {:?}: {} gathers, gather axis {}, concat axis {}, output {}\n",
             group.anchor->name, gathers, fmt::join(gather_axes, " and "),
             fmt::join(concat_axes, " and "), group.anchor->types[0]);
}

}  // namespace fusewright
