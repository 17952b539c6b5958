#include <fusewright/ops/conv.h>

#include <algorithm>

#include <fusewright/ops/pointwise.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace {

Shape spatial(const Shape& shape) { return without(shape, {0, 1}); }

/// Of a [batch, position…, channel] image.
TensorType with_channels_first(TensorType image) {
  std::rotate(image.shape.begin() + 1, image.shape.end() - 1, image.shape.end());
  return image;
}

/// The sums as `dtype`. A bias for each index along `axis` is added before they are rounded.
Tensor rounded(const Tensor& sums, DType dtype, const std::optional<Tensor>& bias, int axis) {
  if (bias) {
    require(bias->dtype() == dtype, "the bias is {} but must be {}", bias->dtype(), dtype);
    require_shape(*bias, {sums.extent(axis)},
                  fmt::format("the bias is {} but must be [{}]", bias->shape(), sums.extent(axis)));
  }
  return compute("y", sums.shape(), [&](const Index& i) {
    return cast(dtype, bias ? sums(i) + widen((*bias)({i[axis]})) : sums(i));
  });
}

struct UnpaddedConv {
  Window window;
  int64_t groups = 1;
  Multiplicands wide;
  void attributes(Attributes& a) {
    a.integers("strides", window.strides);
    a.integers("dilations", window.dilations);
    a.integer("group", groups);
  }

  /// An image and weights with their axes in the usual order, and what they give.
  struct Geometry {
    std::vector<WindowAxis> axes;
    Shape result;
    Dim depth, group_filters;
  };

  [[nodiscard]] Geometry geometry(const TensorType& x, const Shape& weights) const {
    const std::vector<WindowAxis> axes = window_axes(window, x, spatial(weights));
    const std::string mismatch = fmt::format("weights of {} in {} groups do not fit {} channels",
                                             weights, groups, x.shape[1]);
    require(groups > 0, "{}", mismatch);
    require_equal(weights[1] * groups, x.shape[1], mismatch);
    require_equal(weights[0] % groups, 0, mismatch);
    return {axes, joined(Shape{x.shape[0], weights[0]}, positions_of(axes)), weights[1],
            weights[0] / groups};
  }

  [[nodiscard]] Expr channel(const Geometry& g, const Expr& filter, const Expr& in_group) const {
    return groups == 1 ? in_group : filter / g.group_filters * g.depth + in_group;
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& weights,
                                 const std::optional<Tensor>& bias) const {
    wide.check(x, weights);
    const Geometry g = geometry(x.type(), weights.shape());

    // The terms are indexed [batch, filter, position…, channel, tap…].
    const int rank = x.rank();
    const Axes filter = axis_range(rank, 2 * rank - 1);
    const auto term = [&](const Index& i) {
      const Index at = tap_at(g.axes, only(i, axis_range(2, rank)), without(only(i, filter), {0}));
      return wide(x(joined(Index{i[0], channel(g, i[1], i[rank])}, at))) *
             wide(weights(joined(Index{i[1]}, only(i, filter))));
    };
    const Tensor sums = sum("sums", joined(g.result, without(weights.shape(), {0})), filter, term);
    return rounded(sums, wide.result(x), bias, 1);
  }
};

const Op<UnpaddedConv> unpadded_conv_op{
    {.name = "unpadded_conv",
     .operands = {"input", "weight", "bias"},
     .examples = {{{f32({"n", 3, 9, 8}), f32({19, 3, 3, 2})}},
                  {{f32({"n", 4, 7}), f32({6, 2, 3})}, {{"group", 2}}},
                  {{f16({"n", 3, 7}), f16({5, 3, 2}), f16({5})}}}}};

const Op<UnpaddedConv> integer_conv_op{{.name = "integer_conv",
                                        .operands = {"input", "weight", "bias"},
                                        .examples = {{{u8({"n", 3, 9, 8}), i8({19, 3, 3, 2})}}}},
                                       {.wide = {.of_bytes = true}}};

/// Images are [batch, position…, channel], and the weights [tap…, channel, filter].
struct ChannelsLastConv : UnpaddedConv {
  bool winograd = false;  // allows that algorithm, which rounds otherwise
  void attributes(Attributes& a) {
    UnpaddedConv::attributes(a);
    a.flag("winograd", winograd);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& weights,
                                 const std::optional<Tensor>& bias) const {
    wide.check(x, weights);
    const int rank = x.rank();
    require(rank >= 3 && weights.rank() == rank, "weights of {} do not fit {}", weights.shape(),
            x.shape());
    const Geometry g =
        geometry(with_channels_first(x.type()),
                 only(weights.shape(), joined(Axes{rank - 1, rank - 2}, axis_range(0, rank - 2))));
    const Shape shape = joined(without(g.result, {1}), {g.result[1]});
    const Tensor taps =
        compute("taps", weights.shape(), [&](const Index& i) { return widen(weights(i)); });

    // The terms are indexed [batch, position…, filter, tap…, channel].
    const Axes filter = axis_range(rank, 2 * rank - 1);
    const auto term = [&](const Index& i) {
      const Index at = tap_at(g.axes, only(i, axis_range(1, rank - 1)), only(i, filter));
      const bool is_depthwise = g.depth == 1 && g.group_filters == 1;
      const Expr source =
          is_depthwise && groups > 1 ? i[rank - 1] : channel(g, i[rank - 1], i.back());
      return wide(x(joined(joined(Index{i[0]}, at), {source}))) *
             wide(taps(joined(only(i, filter), {i[rank - 1]})));
    };
    const Tensor sums =
        sum("sums", joined(shape, without(weights.shape(), {rank - 1})), filter, term);
    return rounded(sums, wide.result(x), bias, rank - 1);
  }

  void schedule(Kernel& k) const {
    const Stage& taps = k.stage("taps");
    const auto are_ones = [](const auto& steps) {
      return std::ranges::count(steps, 1) == std::ssize(steps);
    };
    const Stage& sums = k.stage("sums");
    if (winograd && taps.type.dtype == DType::f32)
      return schedule_winograd(k, sums, groups, window.strides, window.dilations);
    const Dim& depth = taps.type.shape[k.rank() - 2];
    // Windows that overlap less share too few of the longer shuffles.
    const bool is_narrow = !wide.of_bytes && has_narrow_groups(k, sums, groups) &&
                           (depth != 8 || (are_ones(window.strides) && are_ones(window.dilations)));
    if (groups == 1 || (depth != 1 && !wide.of_bytes && !is_narrow))
      return schedule_convolution(k, sums, groups);
    // A product packs its weights by itself.
    if (k.is_constant(taps.tensor())) k.replace(taps, k.precompute(taps.tensor()));
    if (is_narrow || (depth == 1 && taps.type.shape.back() == groups))
      return schedule_depthwise(k, sums);
    schedule_family(k, Family::reduction);
  }
};

const Op<ChannelsLastConv> channels_last_conv_op{
    {.name = "channels_last_conv",
     .chains_by_tiles = true,
     .operands = {"input", "weight", "bias"},
     .examples = {{{f32({"n", 9, 8, 3}), f32({3, 2, 3, 19})}, {{"strides", Shape{2, 1}}}},
                  {{f32({2, 7, 5, 5}), f32({3, 3, 5, 35})}, {{"winograd", 1}}},
                  {{f32({"n", 7, 20}), f32({3, 1, 20})}, {{"group", 20}}},
                  {{f32({2, 7, "n", 6}), f32({3, 1, 2, 21})}, {{"group", 3}}}}}};

const Op<ChannelsLastConv> channels_last_integer_conv_op{
    {.name = "channels_last_integer_conv",
     .operands = {"input", "weight", "bias"},
     .examples = {{{u8({"n", 9, 8, 3}), i8({3, 2, 3, 19})}, {{"strides", Shape{2, 1}}}},
                  {{u8({2, 7, "n", 20}), i8({3, 1, 1, 20})}, {{"group", 20}}}}},
    {{.wide = {.of_bytes = true}}}};

struct Conv : ConvSettings {
  [[nodiscard]] Value lower(Value x, Value weights, std::optional<Value> bias) const {
    const std::vector<WindowAxis> axes = axes_of(x, weights);
    const Padding padding = padding_of(axes);
    if (!only_scales(x, weights)) return padded_conv(x, padding, weights, bias, window.strides);
    for (const WindowAxis& axis : axes) {
      const Dim padded = axis.before + axis.extent + axis.after;
      x.graph().add_guard({padded - 1, does_not_fit(1, padded)});
    }
    const Value y =
        pad(x, padding, scalar_like(x, 0)) * along_channels(reshape(weights, {groups}), x);
    return bias ? y + along_channels(*bias, y) : y;
  }

  /// A depthwise layer of one tap is a map, and so fuses with its neighbours.
  [[nodiscard]] bool only_scales(Value x, Value weights) const {
    return x.dtype() == DType::f32 && weights.dtype() == DType::f32 && groups > 0 &&
           x.shape()[1] == groups && weights.shape()[0] == groups &&
           product(weights.shape()) == groups &&
           std::ranges::all_of(window.strides, [](int64_t stride) { return stride == 1; });
  }
};

const Op<Conv> conv_op{{.name = "conv",
                        .onnx = "Conv",
                        .operands = {"input", "weight", "bias"},
                        .examples = {{{f32({2, 3, Dim("n") + 1, 7}), f32({5, 3, 3, 3}), f32({5})},
                                      {{"strides", Shape{2, 1}}, {"auto_pad", "SAME_LOWER"}}},
                                     {{f16({"n", 4, 37}), f16({8, 1, 5})},
                                      {{"group", 4}, {"dilations", 2}, {"pads", Shape{3, 1}}}}}}};

}  // namespace

std::vector<WindowAxis> ConvSettings::axes_of(Value x, Value weights) const {
  const Shape taps = spatial(weights.shape());
  const std::string mismatch =
      fmt::format("kernel_shape is {} but the weights are {}", kernel_shape, weights.shape());
  require(kernel_shape.empty() || kernel_shape.size() == taps.size(), "{}", mismatch);
  for (size_t i = 0; i < kernel_shape.size(); ++i) {
    for (const int sign : {1, -1})
      x.graph().add_guard({(taps[i] - kernel_shape[i]) * sign, mismatch});
  }
  return window_axes(window, x.type(), taps);
}

Value ConvSettings::padded_conv(Value x, const Padding& padding, Value weights,
                                std::optional<Value> bias, std::vector<int64_t> strides) const {
  const UnpaddedConv unpadded{{std::move(strides), window.dilations}, groups};
  const Value padded = pad(x, padding, scalar_like(x, 0));
  // In 16 bits, an add of its own would round a second time.
  if (bias && widen(x.dtype()) != x.dtype())
    return unpadded_conv_op(unpadded, padded, weights, *bias);
  const Value y = unpadded_conv_op(unpadded, padded, weights);
  return bias ? y + along_channels(*bias, y) : y;
}

Value conv(Value x, Value weights, std::optional<Value> bias, Window window, int groups) {
  return conv_op.all({{std::move(window), groups}}, with_optional({x, weights}, bias))[0];
}

bool has_winograd_tiles(const Node& conv) {
  const auto steps = [&](const char* name) {
    std::vector<int64_t> all;
    for (const Dim& step : std::get<Shape>(conv.attrs.at(name))) all.push_back(step.value());
    return all;
  };
  return has_winograd_tiles(spatial(conv.operands[1].shape()), steps("strides"),
                            steps("dilations"));
}

bool is_dense_or_depthwise(const Node& conv) {
  const int64_t groups = std::get<int64_t>(conv.attrs.at("group"));
  return groups == 1 || only(conv.operands[1].shape(), {0, 1}) == Shape{groups, 1};
}

}  // namespace fusewright
