#include <fusewright/ops/interpolation.h>

#include <numeric>

#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace {

/// One pixel that an interpolation reads.
struct Tap {
  Index at;
  Expr weight, is_inside;
};

/// Keys' kernel with a = -0.75, at the four pixels round a position that is `t` past the second.
Exprs cubic_weights(const Expr& t) {
  const auto near = [](const Expr& d) { return (1.25F * d - 2.25F) * d * d + 1; };
  const auto far = [](const Expr& d) { return (((d - 5) * d + 8) * d - 4) * -0.75F; };
  return {far(t + 1), near(t), near(1 - t), far(2 - t)};
}

Expr reflected(const Expr& pixel, const Dim& extent, bool align_corners) {
  const Dim period = max(align_corners ? 2 * extent - 2 : 2 * extent, 1);
  const Expr phase = pixel % period;
  return Halide::min(phase, Expr(align_corners ? period : period - 1) - phase);
}

std::vector<Tap> taps_along(const Interpolation& how, const Expr& position, const Dim& extent) {
  const Expr x = minimum(maximum(position, number(position, -0x1p30)), number(position, 0x1p30));
  const Expr whole = how.mode == "nearest" ? Halide::round(x) : Halide::floor(x);
  const Expr t = x - whole;
  const Exprs weights = how.mode == "cubic"    ? cubic_weights(t)
                        : how.mode == "linear" ? Exprs{1 - t, t}
                                               : Exprs{number(x, 1)};
  std::vector<Tap> taps;
  for (const Expr& weight : weights) {
    const int offset = static_cast<int>(taps.size()) - (how.mode == "cubic" ? 1 : 0);
    Expr pixel = cast(DType::i32, whole) + offset;
    if (how.padding_mode == "reflection") pixel = reflected(pixel, extent, how.align_corners);
    taps.push_back(
        {{Halide::clamp(pixel, 0, max(extent - 1, 0))},
         weight,
         how.padding_mode == "zeros" ? pixel >= 0 && pixel < extent : literal(DType::boolean, 1)});
  }
  return taps;
}

struct Interpolate : Interpolation {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& images,
                                 const std::vector<Tensor>& coordinates) const {
    require(is_float(x.dtype()) && !coordinates.empty() && std::ssize(coordinates) == x.rank() - 2,
            "{} coordinates do not fit {}", coordinates.size(), x.type());
    require_ids(images);
    for (const Tensor& each : coordinates)
      require_shape(each, images.shape(), "the coordinates must have the shape of the images");
    require_at_least(product(x.shape()), min(product(images.shape()) * x.extent(-1), 1),
                     "the image is empty");
    const Tensor pixels = compute("pixels", x.shape(), x);
    return compute("y", joined(images.shape(), {x.extent(-1)}), [&](const Index& i) {
      const Index at = without(i, {images.rank()});
      Exprs position;
      for (const Tensor& each : coordinates) position.push_back(cast(widen(x.dtype()), each(at)));
      const Exprs terms =
          weighted_pixels(pixels, row_of(images(at), x.extent(0)), position, i.back());
      return cast(x.dtype(), std::accumulate(terms.begin() + 1, terms.end(), terms[0]));
    });
  }

  /// With the channels of a pixel side by side, each tap is a load of whole vectors.
  void schedule(Kernel& k) const {
    stage_operand(k, k.stage("pixels"), true);
    schedule_elementwise(k);
  }
};

const Op<Interpolate> interpolate_op{
    {.name = "interpolate",
     .operands = {"input", "images", "coordinate0", "coordinate1"},
     .examples = {{{f32({2, 5, 19}), i32({"n"}), f32({"n"})}, {{"mode", "cubic"}}}}}};

}  // namespace

Exprs Interpolation::weighted_pixels(const Tensor& x, const Expr& image, const Exprs& position,
                                     const Expr& channel) const {
  std::vector<Tap> taps{{{image}, number(position[0], 1), literal(DType::boolean, 1)}};
  for (int axis = 0; axis < std::ssize(position); ++axis) {
    const std::vector<Tap> along = taps_along(*this, position[axis], x.extent(axis + 1));
    for (const Tap& outer : std::exchange(taps, {})) {
      for (const Tap& inner : along) {
        taps.push_back({joined(outer.at, inner.at), outer.weight * inner.weight,
                        outer.is_inside && inner.is_inside});
      }
    }
  }
  Exprs terms;
  for (const auto& [at, weight, is_inside] : taps)
    terms.push_back(Halide::select(is_inside, widen(x(joined(at, {channel}))), 0) * weight);
  return terms;
}

Value interpolate(Value x, Value images, const std::vector<Value>& coordinates,
                  const Interpolation& how) {
  const Value each = broadcast_to(cast(images, DType::i32), coordinates.at(0).shape());
  return interpolate_op.all({how}, joined(std::vector{x, each}, coordinates))[0];
}

}  // namespace fusewright
