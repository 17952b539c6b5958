// Each node that can work on the new layout is replaced by one that does, followed by a transpose
// back. The next such node looks under that transpose, so only those at the borders stay.
#include <fusewright/ops/rewrites/channels_last.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/conv.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/kn2row.h>
#include <fusewright/ops/rewrites/layout_uses.h>
#include <fusewright/ops/rewrites/pieces.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace {

// With fewer channels or filters in a group, the transforms cost more than the products that they
// save.
constexpr int least_winograd_channels = 16;

bool is_norm(const Node& node) { return has_op(node, "layer_norm") || has_op(node, "rms_norm"); }

/// Constant weights that are stored narrow stay so, since their transform would be in f32.
bool suits_winograd(const Node& conv, bool has_constant_weights) {
  const Shape& weights = conv.operands[1].shape();
  const Dim filters = weights[0] / attribute<int64_t>(conv, "group");
  return conv.types[0].dtype == DType::f32 && conv.operands.size() == 2 &&
         has_winograd_tiles(conv) &&
         (min(filters, weights[1]) - least_winograd_channels).is_nonnegative() &&
         (!has_constant_weights || is_constant_below(conv.operands[1], largest_winograd_weight));
}

/// An image is [batch, channel…, pixel…, tap…], and is stored as [batch, pixel…, channel…, tap…].
/// Its channels have several axes where the graph splits them, and only windows have taps.
struct ImageAxes {
  int channels, pixels;
  bool operator==(const ImageAxes&) const = default;

  [[nodiscard]] bool has_taps(int rank) const { return rank > 1 + channels + pixels; }

  /// Where an axis is stored.
  [[nodiscard]] int place(int axis) const {
    if (axis == 0 || axis > channels + pixels) return axis;
    return axis <= channels ? axis + pixels : axis - channels;
  }

  /// The transpose back from the stored image.
  [[nodiscard]] std::vector<int64_t> places(int rank) const {
    std::vector<int64_t> all;
    for (const int axis : axis_range(0, rank)) all.push_back(place(axis));
    return all;
  }

  /// Reorders a list that has an entry for each axis.
  template <typename List>
  [[nodiscard]] List stored(List list) const {
    const auto first = list.begin() + 1;
    std::rotate(first, first + channels, first + channels + pixels);
    return list;
  }
};

struct Stored {
  Value value;
  ImageAxes axes;
};

/// Each channel of `x`, which has them last, so many `times` in a row.
Value repeat_channels(Value x, const Dim& times) {
  const Value copies = broadcast_to(expand_dims(x, -1), joined(x.shape(), {times}));
  return reshape(copies, with(x.shape(), x.rank() - 1, x.shape().back() * times));
}

std::optional<Stored> convert_view(const Node& node, const Stored& image) {
  ImageAxes axes = image.axes;
  if (axes.has_taps(image.value.rank())) return std::nullopt;
  const int count = node.types[0].rank() - 1;
  if (keeps_ends(node, 1, axes.pixels)) {
    axes.channels = count - axes.pixels;
  } else if (keeps_ends(node, 1 + axes.channels, 0)) {
    axes.pixels = count - axes.channels;
  } else {
    return std::nullopt;
  }
  return Stored{reshape(image.value, axes.stored(node.types[0].shape)), axes};
}

std::optional<Stored> convert_reduction(const Node& node, const std::vector<Value>& operands,
                                        const ImageAxes& axes) {
  const Axes reduced = reduced_axes(node).value();
  const bool drops = node.types[0].rank() < operands[0].rank();
  ImageAxes result = axes;
  Shape placed;
  for (const int axis : reduced) {
    // The last axis of the channels stays in the lanes, unless it is all that is reduced.
    if (axis == 0 || (axis == axes.channels && (drops || reduced.size() > 1))) return std::nullopt;
    placed.emplace_back(axes.place(axis));
    if (drops && axis <= axes.channels + axes.pixels)
      --(axis <= axes.channels ? result.channels : result.pixels);
  }
  Attrs attrs = node.attrs;
  attrs["axes"] = placed;
  return Stored{operands[0].graph().apply(*node.op, operands, attrs)[0], result};
}

/// The channels are taken for one more spatial axis, with a window of 1.
std::optional<Stored> convert_windows(const Node& node, const Stored& image) {
  if (image.axes.has_taps(image.value.rank()) || image.axes.channels != 1) return std::nullopt;
  Attrs attrs = node.attrs;
  for (const char* name : {"kernel_shape", "strides", "dilations"}) {
    if (auto& list = std::get<Shape>(attrs.at(name)); !list.empty()) list.emplace_back(1);
  }
  const Value windows =
      image.value.graph().apply(*node.op, {expand_dims(image.value, 1)}, attrs)[0];
  return Stored{reshape(windows, without(windows.shape(), {1, windows.rank() - 1})), image.axes};
}

/// The attributes with which an op that names axes does its work on a stored image of that `rank`.
std::optional<Attrs> stored_attributes(const Node& node, const ImageAxes& axes, int rank) {
  Attrs attrs = node.attrs;
  const auto named_axis = [&] { return normalize_axis(attribute<int64_t>(node, "axis"), rank); };
  if (has_op(node, "concat") || has_op(node, "slice") || has_op(node, "interleave_phases") ||
      (has_op(node, "sample") && named_axis() > axes.channels) ||
      ((has_op(node, "softmax") || has_op(node, "log_softmax")) && node.operands.size() == 1 &&
       named_axis() >= axes.channels && !axes.has_taps(rank))) {
    attrs["axis"] = int64_t{axes.place(named_axis())};
  } else if (has_op(node, "broadcast_to") && node.types[0].rank() == rank) {
    attrs["shape"] = axes.stored(node.types[0].shape);
  } else if (has_op(node, "transpose")) {
    auto& order = std::get<Shape>(attrs.at("perm"));
    if (order.empty()) return std::nullopt;
    for (int axis = 0; axis < rank; ++axis) {
      const int source = normalize_axis(order[axis].value(), rank);
      if (source != axis && (axis == 0 || axis > axes.channels)) return std::nullopt;
      order[axis] = axes.place(source);
    }
    order = axes.stored(order);
  } else if (has_op(node, "pad")) {
    for (const char* name : {"before", "after", "between"}) {
      if (auto& list = std::get<Shape>(attrs.at(name)); !list.empty()) list = axes.stored(list);
    }
  } else {
    return std::nullopt;
  }
  return attrs;
}

class Layout {
 public:
  Layout(const Graph& graph, const ChannelsLast& options)
      : wanted_(find_wanted(graph)),
        convolved_(find_convolved(graph)),
        constant_(constant_nodes(graph)),
        options_(options) {}

  std::vector<Value> operator()(Graph& target, const Node& node,
                                const std::vector<Value>& operands) {
    if (!node.is_operation() || node.pin) return {};
    if (is_norm(node) && wanted_[node.id] && convolved_[node.id])
      return convert_norm(target, node, operands);
    if (node.types.size() != 1) return {};
    // The range that dynamic quantization needs, for one, is the same in any layout.
    if (const std::optional<Axes> axes = reduced_axes(node);
        axes && std::ssize(*axes) == operands[0].rank() && stored_.contains(operands[0])) {
      return target.apply(*node.op, with(operands, 0, stored_.at(operands[0]).value), node.attrs);
    }
    if (!wanted_[node.id] && !is_epilogue(node, operands)) return {};
    if (wanted_[node.id] && moves_channels_first(node) &&
        (node.types[0].rank() > 3 || !convolved_[node.operands[0].node().id])) {
      const Value usual = target.copy(node, operands)[0];
      stored_.emplace(usual, Stored{operands[0], {1, usual.rank() - 2}});
      return {usual};
    }
    const size_t first_new = target.nodes().size();
    const std::optional<Stored> made =
        suits_channels_last(node) ? convert_conv(node, operands) : convert(node, operands);
    if (!made) return {};
    return {transposed_back(node, *made, first_new)};
  }

 private:
  /// What stands for the first result of `node`, whose work the nodes from `first_new` on have
  /// done.
  Value transposed_back(const Node& node, const Stored& made, size_t first_new) {
    const Shape& shape = node.types[0].shape;
    const bool is_view = product(without(shape, axis_range(0, made.axes.channels + 1))) == 1;
    const Value usual = is_view ? reshape(made.value, shape)
                                : transpose(made.value, made.axes.places(node.types[0].rank()));
    usual.graph().annotate(first_new, node.absorbed, std::nullopt);
    usual.graph().set_label(made.value, node.labels[0]);
    if (!is_view) stored_.emplace(usual, made);
    return usual;
  }

  /// A norm over the pixels of each channel, or over whole images, has no rows in the new layout.
  /// It is taken apart, as an instance norm is.
  std::vector<Value> convert_norm(Graph& target, const Node& node,
                                  const std::vector<Value>& operands) {
    const auto found = stored_.find(operands[0]);
    if (found == stored_.end()) return {};
    const auto [x, axes] = found->second;
    const int first = normalize_axis(attribute<int64_t>(node, "axis"), x.rank());
    const auto is_f32 = [](Value each) { return each.dtype() == DType::f32; };
    if (axes.has_taps(x.rank()) || axes.pixels == 0 || (first != 1 && first != axes.channels + 1) ||
        !std::ranges::all_of(operands, is_f32)) {
      return {};
    }
    const size_t first_new = target.nodes().size();
    const auto average = [&](Value y) {
      const Axes pixels = axis_range(1, axes.pixels + 1);
      const Axes channels = axis_range(axes.pixels + 1, x.rank());
      y = mean(y, {pixels.begin(), pixels.end()}, true);
      return first == 1 ? mean(y, {channels.begin(), channels.end()}, true) : y;
    };
    const auto parameter = [&](int i) {
      return moved(broadcast_to(operands[i], operands[0].shape()), axes);
    };
    const std::optional center = node.types.size() == 1 ? std::nullopt : std::optional(average(x));
    // With the other sign this could be the difference below, which would then be stored.
    const Value spread = center ? *center - x : x;
    const Value inverse =
        reciprocal(sqrt(average(spread * spread) + attribute<double>(node, "epsilon")));
    Value y = (center ? x - *center : x) * inverse * parameter(1);
    if (operands.size() == 3) y = y + parameter(2);
    const Value usual = transposed_back(node, {y, axes}, first_new);
    if (!center) return {usual};
    return {usual, reshape(*center, node.types[1].shape), reshape(inverse, node.types[2].shape)};
  }

  /// An elementwise op is done before the transpose back, where it can share a kernel with its
  /// producer.
  [[nodiscard]] bool is_epilogue(const Node& node, const std::vector<Value>& operands) const {
    return node.access.family == Family::elementwise && !node.is_view() &&
           std::ranges::all_of(operands,
                               [&](Value x) { return stored_.contains(x) || unbroadcast(x) != x; });
  }

  [[nodiscard]] Stored convert_conv(const Node& node, std::vector<Value> operands) const {
    const int last = operands[0].rank() - 1;
    const ImageAxes axes{1, last - 1};
    const Shape weights = operands[1].shape();
    Attrs attrs = node.attrs;
    attrs["winograd"] = int64_t{options_.is_for_cpu && options_.winograd &&
                                suits_winograd(node, constant_[node.operands[1].node().id])};
    operands[0] = moved(operands[0], axes);
    operands[1] = moveaxis(moveaxis(operands[1], 1, last), 0, last);
    // With a copy of its channel for each filter, a layer with a depth multiplier is depthwise.
    if (const int64_t groups = attribute<int64_t>(node, "group");
        groups > 1 && weights[1] == 1 && weights[0] != groups) {
      operands[0] = repeat_channels(operands[0], weights[0] / groups);
      attrs["group"] = weights[0].value();
    }
    if (options_.is_for_cpu && has_few_filters(node))
      return {convolve_by_taps(operands[0], operands[1], attrs), axes};
    const OpDef& op =
        find_op(has_op(node, "integer_conv") ? "channels_last_integer_conv" : "channels_last_conv");
    return {operands[0].graph().apply(op, operands, attrs)[0], axes};
  }

  [[nodiscard]] std::optional<Stored> convert(const Node& node, std::vector<Value> operands) const {
    const auto first = std::ranges::find_if(operands, [&](Value v) { return stored_.contains(v); });
    if (first == operands.end()) return std::nullopt;
    const int rank = first->rank();
    const ImageAxes axes = stored_.at(*first).axes;
    for (Value& operand : operands) {
      if (operand.rank() == rank) operand = moved(operand, axes);
    }
    const Stored image{operands[0], axes};
    if (node.is_view()) return convert_view(node, image);
    if (reduced_axes(node)) return convert_reduction(node, operands, axes);
    if (has_op(node, "sliding_windows")) return convert_windows(node, image);
    ImageAxes result = axes;
    if (has_op(node, "sample")) {
      if (axes.has_taps(rank) || operands[1].rank() == rank) return std::nullopt;
      result.pixels += node.types[0].rank() - rank;
    }
    std::optional<Attrs> attrs = stored_attributes(node, axes, rank);
    if (!attrs && is_elementwise_under(node, operands[0].shape())) attrs = node.attrs;
    if (!attrs) return std::nullopt;
    return Stored{operands[0].graph().apply(*node.op, operands, *attrs)[0], result};
  }

  [[nodiscard]] Value moved(Value usual, const ImageAxes& axes) const {
    const auto found = stored_.find(usual);
    if (found != stored_.end() && found->second.axes == axes) return found->second.value;
    const Axes order = axes.stored(axis_range(0, usual.rank()));
    return transpose(usual, {order.begin(), order.end()});
  }

  std::vector<bool> wanted_, convolved_, constant_;
  ChannelsLast options_;
  std::map<Value, Stored> stored_;  // by the transpose back
};

}  // namespace

Graph with_channels_last(const Graph& graph, const ChannelsLast& options) {
  const auto regions = [&](const Graph& body) { return with_channels_last(body, options); };
  return lower(rewrite(
      graph, {.level = Graph::Level::mid, .rule = Layout(graph, options), .regions = regions}));
}

}  // namespace fusewright
