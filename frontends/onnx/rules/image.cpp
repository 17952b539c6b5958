// Rules for pools, norms and resizing.
#include <algorithm>
#include <array>
#include <cmath>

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
  n.ignore({"momentum"});
  require(!n.flag("training_mode") && !n.wants(1), "training mode is not supported");
  require(n.flag("spatial", true), "statistics for each position are not supported");
  const Value x = n[0].rank() == 1 ? expand_dims(n[0], 1) : n[0];  // It has one channel.
  const Value y = batch_norm(x, n[1], n[2], n[3], n[4], n.number("epsilon", 1e-5));
  return {n[0].rank() == 1 ? reshape(y, n[0].shape()) : y};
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

/// The simple fraction that an f32 scale such as 0.7 rounds, if there is one.
std::optional<std::pair<int64_t, int64_t>> as_fraction(double scale) {
  constexpr int64_t largest_denominator = 1024;
  for (int64_t q = 1; q <= largest_denominator; ++q) {
    const double p = std::round(scale * static_cast<double>(q));
    if (static_cast<float>(p / static_cast<double>(q)) == static_cast<float>(scale)) {
      return {{static_cast<int64_t>(p), q}};
    }
  }
  return std::nullopt;
}

/// The new extents of some axes, and for each the scale, or 0 where the extents imply it.
struct Target {
  Shape extents;
  std::vector<double> scales;
};

Target from_scales(const Shape& from, std::vector<double> scales) {
  require(scales.size() == from.size(), "{} are no scales for {}", scales, from);
  Target target{{}, std::move(scales)};
  for (const Dim& extent : from) {
    double& scale = target.scales[target.extents.size()];
    require(scale > 0 && scale < INT32_MAX, "a scale cannot be {}", scale);
    if (const auto fraction = as_fraction(scale)) {
      target.extents.push_back(extent * fraction->first / fraction->second);
      scale = static_cast<double>(fraction->first) / static_cast<double>(fraction->second);
    } else {
      require(extent.is_constant(),
              "the scale {} is no simple fraction, so the extent {} must be fixed", scale, extent);
      target.extents.emplace_back(
          static_cast<int64_t>(static_cast<double>(extent.value()) * scale));
    }
  }
  return target;
}

Target from_sizes(const Shape& from, const Shape& sizes, const std::string& policy) {
  require(sizes.size() == from.size(), "{} are no sizes for {}", sizes, from);
  if (policy == "stretch" || sizes.empty()) return {sizes, std::vector<double>(sizes.size())};
  require(is_constant(joined(from, sizes)),
          "keep_aspect_ratio_policy needs fixed extents, not {} and {}", from, sizes);
  const auto real = [](const Dim& dim) { return static_cast<double>(dim.value()); };
  std::vector<double> ratios(from.size());
  for (size_t i = 0; i < from.size(); ++i) ratios[i] = real(sizes[i]) / real(max(from[i], 1));
  const double scale = policy == "not_larger" ? std::ranges::min(ratios) : std::ranges::max(ratios);
  Target target{{}, std::vector<double>(sizes.size(), scale)};
  for (const Dim& extent : from) target.extents.emplace_back(std::llround(scale * real(extent)));
  return target;
}

Value resize_axes(Value x, const Axes& axes, const Target& target, Resampling how,
                  const std::vector<double>& roi = {}) {
  const DType dtype = x.dtype();
  const bool blends = how.mode != "nearest";
  if (blends && dtype != DType::f64) x = cast(x, DType::f32);
  for (size_t i = 0; i < axes.size(); ++i) {
    how.scale = target.scales[i];
    how.roi_start = roi.empty() ? 0 : roi[i];
    how.roi_end = roi.empty() ? 1 : roi[i + axes.size()];
    const bool same = target.extents[i] == x.shape()[axes[i]] &&
                      (how.scale == 0 || how.scale == 1) && how.roi_start == 0 && how.roi_end == 1;
    if (!same) x = resize(x, axes[i], target.extents[i], how);
  }
  if (!blends || is_float(dtype) || size_of(dtype) > 4) return cast(x, dtype);
  return quantize(x, scalar_like(x, 1), scalar(x.graph(), 0, dtype));
}

/// Upsample, and Resize before opset 11.
Values upsample(NodeView& n) {
  const auto listed = n.find<std::vector<double>>("scales");
  const Target target = from_scales(n[0].shape(), listed ? *listed : n.constant(1).numbers());
  const std::string mode = n.choice("mode", {"nearest", "linear"});
  if (mode == "linear") {
    return {resize_axes(n[0], axis_range(0, n[0].rank()), target, {mode, "asymmetric"})};
  }
  Value x = n[0];
  for (int axis = 0; axis < x.rank(); ++axis) {
    const double scale = target.scales[axis];
    x = resize_axes(x, {axis}, {{target.extents[axis]}, {scale}},
                    {mode, "asymmetric", scale < 1 ? "ceil" : "floor"});
  }
  return {x};
}

Values resize_rule(NodeView& n) {
  if (n.opset() < 11) return upsample(n);
  Resampling how;
  const auto read = [&](const char* name, std::string& field) {
    field = n.find<std::string>(name).value_or(field);
  };
  read("mode", how.mode);
  read("coordinate_transformation_mode", how.coordinate_transformation_mode);
  read("nearest_mode", how.nearest_mode);
  how.cubic_coeff_a = n.number("cubic_coeff_a", how.cubic_coeff_a);
  how.exclude_outside = n.flag("exclude_outside");
  how.antialias = n.flag("antialias");
  how.extrapolation_value = n.number("extrapolation_value", 0);

  const auto chosen = n.find<std::vector<int64_t>>("axes");
  const Axes axes = chosen ? normalize_axes(*chosen, n[0].rank()) : axis_range(0, n[0].rank());
  const Shape from = only(n[0].shape(), axes);
  const std::string policy =
      n.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  const auto is_given = [&](size_t operand) {
    return n.has(operand) && n[operand].shape() != Shape{0};
  };
  const Target target = is_given(3) ? from_sizes(from, n.sizes(3), policy)
                                    : from_scales(from, n.constant(2).numbers());
  std::vector<double> roi;
  if (how.coordinate_transformation_mode == "tf_crop_and_resize") {
    roi = n.constant(1).numbers();
    require(roi.size() == 2 * axes.size(), "{} is no region for {} axes", roi, axes.size());
  }
  return {resize_axes(n[0], axes, target, how, roi)};
}

}  // namespace

Rules image_rules() {
  return {
      {"BatchNormalization", batch_normalization},
      {"DepthToSpace", depth_to_space},
      {"GlobalAveragePool",
       [](NodeView& n) { return Values{mean(n[0], spatial_axes(n[0]), true)}; }},
      {"GlobalLpPool", global_lp_pool},
      {"GlobalMaxPool", [](NodeView& n) { return Values{amax(n[0], spatial_axes(n[0]), true)}; }},
      {"GroupNormalization", group_normalization},
      {"LRN", local_response},
      {"MaxPool", max_pool_rule},
      {"Resize", resize_rule},
      {"SpaceToDepth", space_to_depth},
      {"Upsample", upsample},
  };
}

}  // namespace fusewright::onnx
