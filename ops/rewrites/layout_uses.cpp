#include <fusewright/ops/rewrites/layout_uses.h>

#include <algorithm>
#include <array>
#include <ranges>

#include <fusewright/ops/conv.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {

static bool is_conv(const Node& node) {
  return has_op(node, "unpadded_conv") || has_op(node, "integer_conv");
}

bool suits_channels_last(const Node& node) {
  if (!is_conv(node)) return false;
  if (is_dense_or_depthwise(node)) return true;
  if (!is_float(node.types[0].dtype)) return false;
  const Shape& weights = node.operands[1].shape();
  const Dim filters = weights[0] / attribute<int64_t>(node, "group");
  // A vector of repeated channels is one load and a shuffle, if it starts where a channel does.
  if (weights[1] == 1) {
    return filters == 2 || filters == 4 ||
           (filters % 8 == 0 && filters != 0 && filters.is_constant());
  }
  return (filters - 4).is_nonnegative() || (filters == 2 && weights[1] == 2);
}

std::optional<Axes> reduced_axes(const Node& node) {
  if (node.access.family != Family::reduction || !node.access.rows || node.op->has_own_schedule() ||
      !std::ranges::any_of(std::array{"sum", "mean", "amax", "amin"},
                           [&](auto op) { return has_op(node, op); })) {
    return std::nullopt;
  }
  return node.access.rows->axes;
}

static bool is_one_pixel(const Shape& image) { return product(without(image, {0, 1})) == 1; }

static bool is_global_pool(const Node& node) {
  const std::optional<Axes> axes = reduced_axes(node);
  return axes && axes->front() >= 2 && is_one_pixel(node.types[0].shape);
}

bool moves_channels_first(const Node& node) {
  const int rank = node.types[0].rank();
  if (!has_op(node, "transpose") || rank < 3 || is_one_pixel(node.types[0].shape)) return false;
  const Axes order = joined(Axes{0, rank - 1}, axis_range(1, rank - 1));
  return attribute<Shape>(node, "perm") == Shape(order.begin(), order.end());
}

bool keeps_ends(const Node& view, int leading, int trailing) {
  const auto kept = [&](const Shape& shape) {
    const int rank = static_cast<int>(shape.size());
    return without(shape, axis_range(leading, rank - trailing));
  };
  const Value image = view.operands[0];
  return std::min(image.rank(), view.types[0].rank()) > leading + trailing &&
         kept(image.shape()) == kept(view.types[0].shape);
}

/// For each node, whether the graph itself goes on to put the channels of its result last, as a
/// vision transformer does with its patches.
static std::vector<bool> find_transposed(const Graph& graph) {
  std::vector<bool> transposed(graph.nodes().size());
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!node.is_operation() || node.types.size() != 1 || node.types[0].rank() < 3) continue;
    const Shape& shape = node.types[0].shape;
    const bool keeps_channels = node.is_view() || node.access.family == Family::elementwise;
    for (const Value& operand : node.operands) {
      if (has_op(node, "transpose")) {
        const Shape& order = attribute<Shape>(node, "perm");
        if (!order.empty() && order.back() == 1) transposed[operand.node().id] = true;
      } else if (transposed[node.id] && keeps_channels && operand.rank() >= 3 &&
                 operand.shape()[1] == shape[1]) {
        transposed[operand.node().id] = true;
      }
    }
  }
  return transposed;
}

std::vector<bool> find_wanted(const Graph& graph) {
  std::vector<bool> wanted(graph.nodes().size());
  const std::vector<bool> transposed = find_transposed(graph);
  // Among several convolutions, the transposes at the borders cost less than the layout gains.
  const bool has_several = std::ranges::count_if(graph.nodes(), suits_channels_last) > 1;
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!node.is_operation() || node.pin) continue;
    if (node.is_view()) {
      if (wanted[node.id] && (keeps_ends(node, 1, 1) || keeps_ends(node, 2, 0)))
        wanted[node.operands[0].node().id] = true;
      continue;
    }
    if (is_global_pool(node)) wanted[node.id] = true;
    if (suits_channels_last(node)) {
      wanted[node.operands[0].node().id] = true;
      if (has_several || transposed[node.id]) wanted[node.id] = true;
    } else if (wanted[node.id] && node.access.family == Family::gather) {
      // Its ids are no image.
      wanted[node.operands[0].node().id] = true;
    } else if (wanted[node.id] && node.access.family != Family::contraction && !is_conv(node)) {
      for (const Value& operand : node.operands) wanted[operand.node().id] = true;
    }
  }
  return wanted;
}

std::vector<bool> find_convolved(const Graph& graph) {
  std::vector<bool> convolved(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    if (!node.is_operation() || has_op(node, "transpose")) continue;
    convolved[node.id] = is_conv(node) || std::ranges::any_of(node.operands, [&](Value x) {
                           return convolved[x.node().id];
                         });
  }
  return convolved;
}

}  // namespace fusewright
