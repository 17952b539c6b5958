// Resizing one axis. Positions and weights depend on the sizes alone, so they are worked out once
// for the axis, in f64, and the image is touched only by a lookup and a short weighted sum.
#include <cmath>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/nn.h>

namespace fusewright {
namespace {

/// `x` at positions along `axis`. One beyond either end reads that end.
struct Sample {
  int64_t axis = 0;
  void attributes(Attributes& a) { a.axis("axis", axis); }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& positions) const {
    const int along = normalize_axis(axis, x.rank());
    require(positions.dtype() == DType::i32, "the positions are {} but must be i32",
            positions.type());
    require_at_least(x.extent(along), min(product(positions.shape()), 1), "the axis is empty");
    Shape shape = without(x.shape(), {along});
    shape.insert(shape.begin() + along, positions.shape().begin(), positions.shape().end());
    const Axes own = axis_range(along, along + positions.rank());
    return compute("y", shape, [&](const Index& i) {
      Index source = without(i, own);
      source.insert(source.begin() + along,
                    Halide::clamp(positions(only(i, own)), 0, max(x.extent(along) - 1, 0)));
      return x(source);
    });
  }
};

const Op<Sample> sample_op{{.name = "sample",
                            .operands = {"input", "positions"},
                            .examples = {{{f32({5, 19}), i32({"n", 2})}}}}};

struct Resize {
  int64_t axis = -1;
  Dim extent = 1;
  Resampling how;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.dim("extent", extent);
    a.choice("mode", how.mode, {"nearest", "linear", "cubic"});
    a.choice("coordinate_transformation_mode", how.coordinate_transformation_mode,
             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
              "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"});
    a.choice("nearest_mode", how.nearest_mode,
             {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", "ceil_if_shrinking"});
    a.number("cubic_coeff_a", how.cubic_coeff_a);
    a.flag("exclude_outside", how.exclude_outside);
    a.flag("antialias", how.antialias);
    a.number("scale", how.scale);
    a.number("roi_start", how.roi_start);
    a.number("roi_end", how.roi_end);
    a.number("extrapolation_value", how.extrapolation_value);
  }

  /// The old extent, the new one and their ratio, as f64 scalars.
  struct Sizes {
    Value from, to, scale;
  };

  /// Where each new element lies among the old.
  [[nodiscard]] Value centers(const Sizes& sizes) const {
    const auto& [from, to, scale] = sizes;
    const std::string& mode = how.coordinate_transformation_mode;
    const Value i = cast(arange(from.graph(), extent), DType::f64);
    const auto unless_single = [&](Value usual, Value single) {
      return where(equal(to, scalar_like(to, 1)), single, usual);
    };
    // The rounding of a scale such as 1 / 3 must not move a position off a whole number or a half.
    const auto unscaled = [&](Value x) { return round(x / scale * 0x1p24) * 0x1p-24; };
    if (mode == "asymmetric") return unscaled(i);
    if (mode == "tf_half_pixel_for_nn") return unscaled(i + 0.5);
    if (mode == "align_corners") return unless_single(i * (from - 1) / (to - 1), i);
    if (mode == "tf_crop_and_resize") {
      const Value span = (how.roi_end - how.roi_start) * (from - 1);
      return unless_single(i * span / (to - 1), span / 2) + how.roi_start * (from - 1);
    }
    const Value center = unscaled(i + 0.5) - 0.5;
    if (mode == "pytorch_half_pixel") return unless_single(center, i);
    return mode == "half_pixel" ? center : center + from / 2 * (1 - to / (scale * from));
  }

  [[nodiscard]] Value nearest(Value center, Value scale) const {
    if (how.nearest_mode == "ceil_if_shrinking")
      return where(less(scale, scalar_like(scale, 1)), ceil(center), floor(center));
    if (how.nearest_mode == "round_prefer_floor") return ceil(center - 0.5);
    if (how.nearest_mode == "round_prefer_ceil") return floor(center + 0.5);
    return how.nearest_mode == "floor" ? floor(center) : ceil(center);
  }

  [[nodiscard]] Value filter(Value d) const {
    const Value zero = scalar_like(d, 0);
    if (how.mode == "linear") return maximum(1 - d, zero);
    const double a = how.cubic_coeff_a;
    const Value far = where(less(d, scalar_like(d, 2)), (((d - 5) * d + 8) * d - 4) * a, zero);
    return where(less(d, scalar_like(d, 1)), ((a + 2) * d - (a + 3)) * d * d + 1, far);
  }

  /// How far the filter reaches to each side. Against aliasing it widens as the axis shrinks.
  [[nodiscard]] Dim reach(const Dim& from) const {
    const int support = how.mode == "linear" ? 1 : 2;
    if (!how.antialias) return support;
    if (how.scale == 0) return max(ceil_div(from * support, max(extent, 1)), support);
    return static_cast<int32_t>(std::ceil(support / std::clamp(how.scale, 1e-9, 1.0)));
  }

  [[nodiscard]] Value interpolate(Value x, int along, Value centers, const Sizes& sizes) const {
    Graph& graph = x.graph();
    const Dim side = reach(x.shape()[along]);
    const Value center = expand_dims(centers, 1);
    const Value taps =
        floor(center) + cast(arange(graph, 2 * side) - scalar(graph, side - 1), DType::f64);
    const Value distance = abs(taps - center);
    Value weights =
        filter(how.antialias ? distance * minimum(sizes.scale, scalar_like(taps, 1)) : distance);
    if (how.exclude_outside) weights = where(is_inside(taps, sizes), weights, scalar_like(taps, 0));
    if (how.exclude_outside || how.antialias) weights = weights / sum(weights, {1}, true);

    const Value samples = sample_op({along}, x, cast(taps, DType::i32));
    return sum(samples * along_axis(cast(weights, x.dtype()), x, along), {along + 1});
  }

  static Value is_inside(Value position, const Sizes& sizes) {
    return logical_and(greater_equal(position, scalar_like(position, 0)),
                       less_equal(position, sizes.from - 1));
  }

  static Value along_axis(Value values, Value x, int along) {
    return reshape(values, joined(values.shape(), Shape(x.rank() - 1 - along, 1)));
  }

  [[nodiscard]] Value lower(Value x, std::optional<Value> scale) const {
    require(how.scale >= 0, "the scale cannot be {}", how.scale);
    require(how.mode == "nearest" || is_float(x.dtype()), "only nearest takes {}", x.dtype());
    const int along = normalize_axis(axis, x.rank());
    const Value from = scalar(x.graph(), x.shape()[along], DType::f64);
    const Value to = scalar(x.graph(), extent, DType::f64);
    const Value fixed = how.scale == 0 ? to / from : scalar_like(to, how.scale);
    const Sizes sizes{from, to, scale ? cast(reshape(*scale, {}), DType::f64) : fixed};
    const Value center = centers(sizes);
    const Value y = how.mode == "nearest"
                        ? sample_op({along}, x, cast(nearest(center, sizes.scale), DType::i32))
                        : cast(interpolate(widen(x), along, center, sizes), x.dtype());
    if (how.coordinate_transformation_mode != "tf_crop_and_resize") return y;
    return where(along_axis(is_inside(center, sizes), x, along), y,
                 scalar_like(x, how.extrapolation_value));
  }
};

const Op<Resize> resize_op{
    {.name = "resize",
     .examples = {
         {{u8({3, "n"})}, {{"extent", Shape{Dim("n") * 2}}}},
         {{f32({9, "n"})}, {{"axis", 0}, {"extent", 4}, {"mode", "cubic"}, {"antialias", 1}}}}}};

}  // namespace

Value resize(Value x, int axis, Dim extent, Resampling how, std::optional<Value> scale) {
  return resize_op.all({axis, std::move(extent), std::move(how)}, with_optional({x}, scale))[0];
}

}  // namespace fusewright
