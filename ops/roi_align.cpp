// Each region of interest is divided into bins, and each bin pools a grid of bilinear samples.
#include <numeric>

#include <fusewright/ops/ids.h>
#include <fusewright/ops/interpolation.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// `x` is [image, y, x, channel], and the result is [region, y, x, channel].
struct PoolRegions {
  int64_t output_height = 1;
  int64_t output_width = 1;
  int64_t sampling_ratio = 0;  // with 0, a bin has about one sample for each pixel
  double spatial_scale = 1;
  std::string mode = "avg";
  std::string coordinate_transformation_mode = "half_pixel";
  void attributes(Attributes& a) {
    a.integer("output_height", output_height);
    a.integer("output_width", output_width);
    a.integer("sampling_ratio", sampling_ratio);
    a.number("spatial_scale", spatial_scale);
    a.choice("mode", mode, {"avg", "max"});
    a.choice("coordinate_transformation_mode", coordinate_transformation_mode,
             {"half_pixel", "output_half_pixel"});
  }

  /// The samples of one bin along one axis. Of its `all`, only `count` from `first` on are visited.
  struct Samples {
    Expr start, size, all, first, count;

    [[nodiscard]] Expr at(const Expr& k) const {
      return start + (first + Halide::cast(start.type(), k) + 0.5F) * size / all;
    }
  };

  /// Adaptive samples are over half a pixel apart, so this many reach past both ends of an axis.
  [[nodiscard]] Dim max_samples(const Dim& extent) const {
    return sampling_ratio > 0 ? Dim(sampling_ratio) : 2 * extent + 8;
  }

  [[nodiscard]] Samples samples(const Expr& low, const Expr& high, const Expr& bin, int64_t bins,
                                const Dim& extent) const {
    const bool is_shifted = coordinate_transformation_mode == "half_pixel";
    const auto scaled = [&](const Expr& x) {
      return x * number(x, spatial_scale) - number(x, is_shifted ? 0.5 : 0);
    };
    const Expr span = scaled(high) - scaled(low);
    const Expr size = (is_shifted ? span : maximum(span, number(span, 1))) /
                      number(span, static_cast<double>(bins));
    const Expr start = scaled(low) + Halide::cast(size.type(), bin) * size;
    const Expr zero = number(size, 0);
    if (sampling_ratio > 0) {
      return {start, size, number(size, static_cast<double>(sampling_ratio)), zero,
              Dim(sampling_ratio)};
    }
    const Expr all = maximum(Halide::ceil(size), zero);
    const Expr first = maximum(Halide::floor((-1 - start) * all / size) - 2, zero);
    const Expr count = minimum(all - first, Halide::cast(size.type(), max_samples(extent)));
    return {start, size, all, first,
            Halide::clamp(cast(DType::i32, count), 0, max_samples(extent))};
  }

  /// As in ONNX Runtime, "max" takes the largest of a sample's four weighted pixels.
  [[nodiscard]] Expr sample(const Tensor& x, const Expr& image, Exprs position,
                            const Expr& channel) const {
    Expr is_near = literal(DType::boolean, 1);
    for (const int axis : {0, 1}) {
      Expr& p = position[axis];
      const Expr extent = Halide::cast(p.type(), x.extent(axis + 1));
      is_near = is_near && p >= -1 && p <= extent;
      p = minimum(maximum(p, number(p, 0)), extent - 1);
    }
    const Exprs terms =
        Interpolation{"linear", "border"}.weighted_pixels(x, image, position, channel);
    const auto pool = std::bind_front(combine, combiner());
    return Halide::select(is_near, std::accumulate(terms.begin() + 1, terms.end(), terms[0], pool),
                          0);
  }

  [[nodiscard]] Combiner combiner() const { return mode == "max" ? Combiner::max : Combiner::sum; }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& rois, const Tensor& images) const {
    require(x.rank() == 4 && is_float(x.dtype()) && images.rank() == 1,
            "cannot pool regions of {} that {} chooses", x.type(), images.type());
    require(output_height > 0 && output_width > 0 && sampling_ratio >= 0,
            "the output's size must be positive, and sampling_ratio must not be negative");
    require_shape(rois, {images.extent(0), 4}, "the regions must be [count, 4]");
    require_at_least(x.extent(1) * x.extent(2), 1, "the image is empty");
    check_ids(images, x, 0);

    const DType wide = widen(x.dtype());
    const auto grid = [&](const Index& i) {
      const auto edge = [&](int which) { return cast(wide, rois({i[0], which})); };
      return std::pair(samples(edge(1), edge(3), i[1], output_height, x.extent(1)),
                       samples(edge(0), edge(2), i[2], output_width, x.extent(2)));
    };
    const Shape shape{images.extent(0), output_height, output_width, x.extent(3)};
    const auto span = [&](const Index& i) {
      const auto [rows, columns] = grid(i);
      return Span{0, rows.count * columns.count};
    };
    const auto term = [&](const Index& i, const Expr& k) {
      const auto [rows, columns] = grid(i);
      const Expr width = Halide::max(columns.count, 1);
      return sample(x, row_of(images({i[0]}), x.extent(0)),
                    {rows.at(k / width), columns.at(k % width)}, i[3]);
    };
    const Tensor pooled =
        reduce_spans("pooled", combiner(), shape,
                     max_samples(x.extent(1)) * max_samples(x.extent(2)), span, term);
    return compute("y", shape, [&](const Index& i) {
      const auto [rows, columns] = grid(i);
      const Expr value = mode == "max" ? pooled(i) : pooled(i) / (rows.all * columns.all);
      return cast(x.dtype(), Halide::select(span(i).last > 0, value, 0));
    });
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    return operand == 2 ? std::optional(draw_ids(types[2], {types[0].shape[0]}, random))
                        : std::nullopt;
  }
};

const Op<PoolRegions> pool_regions_op{
    {.name = "channels_last_roi_align",
     .operands = {"input", "rois", "images"},
     .examples = {{{f32({2, 5, 6, 19}), f32({"n", 4}), i64({"n"})},
                   {{"output_width", 2}, {"spatial_scale", 5.0}}}}}};

struct RoiAlign {
  PoolRegions pooling;
  void attributes(Attributes& a) { pooling.attributes(a); }

  [[nodiscard]] Value lower(Value x, Value rois, Value images) const {
    require(x.rank() == 4, "takes [batch, channels, height, width], not {}", x.type());
    return moveaxis(pool_regions_op(pooling, moveaxis(x, 1, -1), rois, images), -1, 1);
  }

  std::optional<Array> draw(int operand, std::span<const TensorType> types, Random& random) const {
    return pooling.draw(operand, types, random);
  }
};

const Op<RoiAlign> roi_align_op{
    {.name = "roi_align",
     .operands = {"input", "rois", "images"},
     .examples = {{{f32({2, 3, 5, 6}), f32({"n", 4}), i64({"n"})},
                   {{"output_height", 2}, {"sampling_ratio", 2}, {"mode", "max"}}}}}};

}  // namespace
}  // namespace fusewright
