// A convolution whose taps are moved by offsets that are data: an im2col by bilinear sampling, and
// then a matmul.
#include <fusewright/ops/interpolation.h>
#include <fusewright/ops/window.h>

namespace fusewright {
namespace {

struct DeformConv {
  Window window;
  int64_t groups = 1;
  int64_t offset_groups = 1;
  void attributes(Attributes& a) {
    list_attributes(a, window);
    a.integer("group", groups);
    a.integer("offset_group", offset_groups);
  }

  /// Along one spatial axis, the pixel under each tap before it is moved: [positions…, taps].
  static Value regular_grid(Graph& graph, const std::vector<WindowAxis>& axes, int axis) {
    Shape taps;
    Shape shape;
    for (const WindowAxis& each : axes) {
      taps.push_back(each.taps);
      shape.push_back(each.positions());
    }
    const Shape all = joined(shape, taps);
    const auto counter = [&](int along, int64_t step) {
      return reshape(arange(graph, all[along]) * scalar(graph, step),
                     with(Shape(all.size(), 1), along, all[along]));
    };
    const Value pixel = counter(axis, axes[axis].stride) - scalar(graph, axes[axis].before) +
                        counter(static_cast<int>(axes.size()) + axis, axes[axis].dilation);
    return reshape(broadcast_to(pixel, all), {product(shape), product(taps)});
  }

  [[nodiscard]] Value lower(Value x, Value weights, Value offsets, std::optional<Value> bias,
                            std::optional<Value> mask) const {
    Graph& graph = x.graph();
    const Shape taps = without(weights.shape(), {0, 1});
    const std::vector<WindowAxis> axes = window_axes(window, x.type(), taps);
    require(groups > 0 && offset_groups > 0, "the numbers of groups must be positive");
    const Dim batch = x.shape()[0];
    const Dim channels = x.shape()[1];
    const Dim filters = weights.shape()[0];
    Shape positions;
    for (const WindowAxis& axis : axes) positions.push_back(axis.positions());

    // These are [batch, position, tap, offset group].
    const auto by_tap = [&](Value values, int count, int which) {
      const Shape shape{batch, offset_groups, product(taps), count, product(positions)};
      return transpose(reshape(slice(reshape(values, shape), 3, which, 1), without(shape, {3})),
                       {0, 3, 2, 1});
    };
    const int count = static_cast<int>(axes.size());
    std::vector<Value> pixels;
    for (int axis = 0; axis < count; ++axis) {
      const Value moved = widen(by_tap(offsets, count, axis));
      pixels.push_back(moved +
                       expand_dims(cast(regular_grid(graph, axes, axis), moved.dtype()), -1));
    }
    const Shape planes{batch * offset_groups, channels / offset_groups};
    const Value source = moveaxis(reshape(x, joined(planes, without(x.shape(), {0, 1}))), 1, -1);
    const Value images = reshape(arange(graph, planes[0]), {batch, 1, 1, offset_groups});
    Value columns = interpolate(widen(source), images, pixels, {});
    if (mask) columns = columns * expand_dims(widen(by_tap(*mask, 1, 0)), -1);

    const Dim rows = batch * product(positions);
    const Dim depth = channels / groups;
    const Value lhs = moveaxis(reshape(columns, {rows, product(taps), groups, depth}), 2, 0);
    const Value rhs = transpose(
        reshape(widen(weights), {groups, filters / groups, depth, product(taps)}), {0, 3, 2, 1});
    const Value products = matmul(reshape(lhs, {groups, rows, product(taps) * depth}),
                                  reshape(rhs, {groups, product(taps) * depth, filters / groups}));
    const Shape channels_last = joined(joined(Shape{batch}, positions), {filters});
    const Value y = moveaxis(reshape(moveaxis(products, 0, 1), channels_last), -1, 1);
    return cast(bias ? y + along_channels(widen(*bias), y) : y, x.dtype());
  }
};

const Op<DeformConv> deform_conv_op{
    {.name = "deform_conv",
     .operands = {"input", "weight", "offsets", "bias", "mask"},
     .examples = {{{f32({"n", 4, 7}), f32({6, 2, 3}), f32({"n", 3, 5})}, {{"group", 2}}}}}};

}  // namespace
}  // namespace fusewright
