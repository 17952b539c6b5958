// Rules for resizing.
#include <cmath>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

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

/// The new extent of an axis. Its scale is a constant, a value, or else implied by the extents.
struct NewAxis {
  Dim extent;
  double scale = 0;
  std::optional<Value> computed_scale;
};
using Target = std::vector<NewAxis>;

/// The extent is `real` rounded down.
NewAxis measured_axis(Value real, Value scale) {
  const Value extent = cast(real, DType::i64);
  real.graph().set_label(extent, "the new extent of a Resize");
  return {measure_extent(extent), 0, scale};
}

NewAxis by_computed_scale(const Dim& extent, Value scale) {
  return measured_axis(scalar(scale.graph(), extent, scale.dtype()) * scale, scale);
}

NewAxis by_constant_scale(Graph& graph, const Dim& extent, double scale) {
  require(scale > 0 && scale < INT32_MAX, "a scale cannot be {}", scale);
  if (const auto fraction = as_fraction(scale)) {
    const auto [p, q] = *fraction;
    return {extent * p / q, static_cast<double>(p) / static_cast<double>(q)};
  }
  if (extent.is_constant())
    return {static_cast<int64_t>(static_cast<double>(extent.value()) * scale), scale};
  return by_computed_scale(extent, graph.constant(Array(f64({}), {scale})));
}

Target from_scales(Graph& graph, const Shape& from, const std::vector<double>& scales) {
  require(scales.size() == from.size(), "{} are no scales for {}", scales, from);
  Target target;
  for (const Dim& extent : from)
    target.push_back(by_constant_scale(graph, extent, scales[target.size()]));
  return target;
}

/// Only the axes whose scales change between calls are measured.
Target from_scales(NodeView& n, const Shape& from, Value scales) {
  require(scales.shape() == Shape{from.size()}, "{} are no scales for {}", scales.type(), from);
  if (const std::optional<Array> fixed = n.known().constant_if_bindable(scales))
    return from_scales(n.graph(), from, fixed->numbers());
  Target target;
  for (const Dim& extent : from) {
    const Value scale = n.known().element(scales, std::ssize(target));
    const std::optional<Array> fixed = n.known().find_constant(scale);
    target.push_back(fixed ? by_constant_scale(n.graph(), extent, fixed->number(0))
                           : by_computed_scale(extent, scale));
  }
  return target;
}

Target from_sizes(NodeView& n, const Shape& from, const Shape& sizes, const std::string& policy) {
  require(sizes.size() == from.size(), "{} are no sizes for {}", sizes, from);
  Target target;
  for (const Dim& size : sizes) target.push_back({size});
  if (policy == "stretch" || sizes.empty()) return target;
  const auto real = [&](const Shape& list) { return cast(extents(n.graph(), list), DType::f64); };
  const Value ratios = real(sizes) / real(from);
  const Value scale = policy == "not_larger" ? amin(ratios) : amax(ratios);
  const std::optional<Array> fixed = n.known().find_constant(scale);
  for (size_t i = 0; i < from.size(); ++i) {
    target[i] =
        fixed ? NewAxis{std::llround(fixed->number(0) * typical_value(from[i])), fixed->number(0)}
              : measured_axis(scalar(n.graph(), from[i], DType::f64) * scale + 0.5, scale);
  }
  return target;
}

Value resize_axes(Value x, const Axes& axes, const Target& target, Resampling how,
                  const std::vector<double>& roi = {}) {
  const DType dtype = x.dtype();
  const bool blends = how.mode != "nearest";
  if (blends && dtype != DType::f64) x = cast(x, DType::f32);
  // Resizing the last axis gathers single elements, so it is done when there are the fewest.
  Axes order = axis_range(0, static_cast<int>(axes.size()));
  std::ranges::sort(order, {}, [&](int i) {
    const bool grows = typical_value(target[i].extent) > typical_value(x.shape()[axes[i]]);
    return std::pair(grows, grows ? -axes[i] : axes[i]);
  });
  for (const int i : order) {
    how.scale = target[i].scale;
    how.roi_start = roi.empty() ? 0 : roi[i];
    how.roi_end = roi.empty() ? 1 : roi[i + axes.size()];
    const bool same = target[i].extent == x.shape()[axes[i]] &&
                      (how.scale == 0 || how.scale == 1) && how.roi_start == 0 && how.roi_end == 1;
    if (!same) x = resize(x, axes[i], target[i].extent, how, target[i].computed_scale);
  }
  if (!blends || is_float(dtype) || size_of(dtype) > 4) return cast(x, dtype);
  return quantize(x, scalar_like(x, 1), scalar(x.graph(), 0, dtype));
}

/// Upsample, and Resize before opset 11.
Values upsample(NodeView& n) {
  const auto listed = n.find<std::vector<double>>("scales");
  const Target target =
      listed ? from_scales(n.graph(), n[0].shape(), *listed) : from_scales(n, n[0].shape(), n[1]);
  const std::string mode = n.choice("mode", {"nearest", "linear"});
  return {resize_axes(n[0], axis_range(0, n[0].rank()), target,
                      {mode, "asymmetric", "ceil_if_shrinking"})};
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
  const Target target =
      is_given(3) ? from_sizes(n, from, n.sizes(3), policy) : from_scales(n, from, n[2]);
  std::vector<double> roi;
  if (how.coordinate_transformation_mode == "tf_crop_and_resize") {
    roi = n.constant(1).numbers();
    require(roi.size() == 2 * axes.size(), "{} is no region for {} axes", roi, axes.size());
  }
  return {resize_axes(n[0], axes, target, how, roi)};
}

}  // namespace

Rules resize_rules() {
  return {
      {"Resize", resize_rule},
      {"Upsample", upsample},
  };
}

}  // namespace fusewright::onnx
