// Rules for pools, norms and blocks of pixels.
#include <algorithm>
#include <array>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

std::vector<int64_t> spatial_axes(Value image) {
  require(image.rank() > 2, "{} has no spatial axis", image.type());
  const Axes axes = axis_range(2, image.rank());
  return {axes.begin(), axes.end()};
}

Values max_pool_rule(NodeView& n) {
  const bool column_major = n.flag("storage_order");
  Attrs attrs = n.attrs();
  const Value peaks = call("max_pool", {n[0]}, attrs);
  if (!n.wants(1)) return {peaks, peaks};
  attrs["storage_order"] = column_major ? 1 : 0;
  return {peaks, call("max_pool_positions", {n[0]}, attrs)};
}

Values global_lp_pool(NodeView& n) {
  const auto p = static_cast<double>(n.integer("p", 2));
  const Value x = widen(n[0]);
  const Value total = sum(pow(abs(x), scalar_like(x, p)), spatial_axes(n[0]), true);
  return {cast(pow(total, scalar_like(total, 1 / p)), n[0].dtype())};
}

Values batch_normalization(NodeView& n) {
  const double momentum = n.number("momentum", 0.9);
  const bool trains = n.flag("training_mode");
  require(trains || !n.wants(1), "the training mode of opsets before 14 is not supported");
  require(n.flag("spatial", true), "statistics for each position are not supported");
  const Value x = n[0].rank() == 1 ? expand_dims(n[0], 1) : n[0];  // It has one channel.
  Values statistics{n[3], n[4]};
  // Models that standardize their weights are exported so even for inference.
  if (trains) {
    const std::vector<int64_t> axes = joined(std::vector<int64_t>{0}, spatial_axes(x));
    const Value center = mean(widen(x), axes, true);
    const Value spread = widen(x) - center;
    statistics = {reshape(center, {x.shape()[1]}), mean(spread * spread, axes)};
  }
  const Value y =
      batch_norm(x, n[1], n[2], statistics[0], statistics[1], n.number("epsilon", 1e-5));
  Values results{n[0].rank() == 1 ? reshape(y, n[0].shape()) : y};
  for (size_t i = 0; trains && i < statistics.size(); ++i) {
    const Value running = cast(n[3 + i], statistics[i].dtype());
    results.push_back(cast(running * momentum + statistics[i] * (1 - momentum), n[3 + i].dtype()));
  }
  return results;
}

/// Before opset 21, the scale and the bias have one element for each group.
Values group_normalization(NodeView& n) {
  n.ignore({"stash_type"});
  const auto groups = n.get<int64_t>("num_groups");
  require(n[0].rank() >= 2 && groups > 0, "cannot divide {} into {} groups", n[0].type(), groups);
  const Dim channels = n[0].shape()[1];
  const auto per_channel = [&](Value values) {
    if (n.opset() >= 21 || values.shape() == Shape{channels}) return values;
    return reshape(broadcast_to(expand_dims(values, 1), {groups, channels / groups}), {channels});
  };
  return {call("group_norm", {n[0], per_channel(n[1]), per_channel(n[2])},
               {{"num_groups", groups}, {"epsilon", n.number("epsilon", 1e-5)}})};
}

/// The mean of squares over neighbouring channels is a pool, with the channels as a spatial axis.
Values local_response(NodeView& n) {
  const Value x = widen(n[0]);
  require(x.rank() >= 2, "{} has no channel axis", x.type());
  const auto size = n.get<int64_t>("size");
  require(size > 0, "size is {} but must be positive", size);
  const Value squares =
      reshape(x * x, {x.shape()[0], 1, x.shape()[1], product(without(x.shape(), {0, 1}))});
  const Value means =
      average_pool(squares, {size, 1}, {.pads = {(size - 1) / 2, 0, size / 2, 0}}, false, true);
  const Value base = n.number("bias", 1) + n.number("alpha", 1e-4) * reshape(means, x.shape());
  return {cast(x / pow(base, scalar_like(x, n.number("beta", 0.75))), n[0].dtype())};
}

/// The extents of an image and of a square block. With `depth_first`, a block's elements are the
/// outer part of the channel axis.
struct Blocks {
  explicit Blocks(NodeView& n)
      : size(n.get<int64_t>("blocksize")), depth_first(n.choice("mode", {"DCR", "CRD"}) == "DCR") {
    require(n[0].rank() == 4 && size.value() > 0, "{} has no blocks of {}", n[0].type(), size);
    std::ranges::copy(n[0].shape(), image.begin());
  }
  std::array<Dim, 4> image;
  Dim size;
  bool depth_first;
};

Values depth_to_space(NodeView& n) {
  const auto [image, b, depth_first] = Blocks(n);
  const auto& [batch, depth, h, w] = image;
  const Dim c = depth / (b * b);
  const Value moved = depth_first
                          ? transpose(reshape(n[0], {batch, b, b, c, h, w}), {0, 3, 4, 1, 5, 2})
                          : transpose(reshape(n[0], {batch, c, b, b, h, w}), {0, 1, 4, 2, 5, 3});
  return {reshape(moved, {batch, c, h * b, w * b})};
}

Values space_to_depth(NodeView& n) {
  const auto [image, b, depth_first] = Blocks(n);
  const auto& [batch, c, h, w] = image;
  const Value blocks = reshape(n[0], {batch, c, h / b, b, w / b, b});
  const Value moved =
      depth_first ? transpose(blocks, {0, 3, 5, 1, 2, 4}) : transpose(blocks, {0, 1, 3, 5, 2, 4});
  return {reshape(moved, {batch, c * b * b, h / b, w / b})};
}

Values col2im_rule(NodeView& n) {
  Attrs attrs = n.attrs();
  attrs["image_shape"] = n.sizes(1);
  attrs["block_shape"] = n.sizes(2);
  return {call("col2im", {n[0]}, attrs)};
}

Values max_unpool(NodeView& n) {
  const auto kernel = n.get<std::vector<int64_t>>("kernel_shape");
  const size_t count = spatial_axes(n[0]).size();
  const Shape strides = n.list("strides", 3).value_or(Shape(count, 1));
  const Shape pads = n.list("pads", 3).value_or(Shape(2 * count));
  require(kernel.size() == count, "a window of {} does not fit {}", kernel, n[0].type());
  Shape shape = n[0].shape();
  for (size_t i = 0; i < count; ++i)
    shape[2 + i] = (shape[2 + i] - 1) * strides[i] - pads[i] - pads[count + i] + kernel[i];
  if (n.has(2)) shape = n.sizes(2);
  const Shape flat{product(n[0].shape())};
  const Value zeros = broadcast_to(scalar_like(n[0], 0), {product(shape)});
  return {reshape(scatter_elements(zeros, reshape(n[1], flat), reshape(n[0], flat)), shape)};
}

}  // namespace

Rules image_rules() {
  return {
      {"BatchNormalization", batch_normalization},
      {"Col2Im", col2im_rule},
      {"DepthToSpace", depth_to_space},
      {"GlobalAveragePool",
       [](NodeView& n) { return Values{mean(n[0], spatial_axes(n[0]), true)}; }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](NodeView& n) { return Values{amax(n[0], spatial_axes(n[0]), true)}; }},
      {"GroupNormalization", group_normalization},
      {"LRN", local_response},
      {"MaxPool", max_pool_rule},
      {"MaxUnpool", max_unpool},
      {"SpaceToDepth", space_to_depth},
  };
}

}  // namespace fusewright::onnx
