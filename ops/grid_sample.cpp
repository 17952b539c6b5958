// Spatial transformers: a grid of positions, and an image sampled there.
#include <fusewright/ops/interpolation.h>
#include <fusewright/ops/nn.h>

namespace fusewright {
namespace {

struct GridSample : Interpolation {
  [[nodiscard]] Value lower(Value x, Value grid) const {
    Graph& graph = x.graph();
    const int count = x.rank() - 2;
    const std::string mismatch = fmt::format("a grid of {} does not fit {}", grid.type(), x.type());
    require(count > 0 && grid.rank() >= 2 && is_float(grid.dtype()), "{}", mismatch);
    for (const Dim& excess : {grid.shape()[0] - x.shape()[0], grid.shape().back() - count})
      graph.add_guard({min(excess, -excess), mismatch});

    const Shape positions = without(grid.shape(), {grid.rank() - 1});
    const DType real = x.dtype() == DType::f64 ? DType::f64 : DType::f32;
    std::vector<Value> pixels;
    for (int axis = 0; axis < count; ++axis) {
      const Value unit = cast(reshape(slice(grid, -1, count - 1 - axis, 1), positions), real) + 1;
      const Value extent = scalar(graph, x.shape()[2 + axis], real);
      pixels.push_back(align_corners ? unit * 0.5 * (extent - 1) : (unit * extent - 1) * 0.5);
    }
    const Value images =
        reshape(arange(graph, positions[0]), with(Shape(positions.size(), 1), 0, positions[0]));
    const Value source = moveaxis(is_float(x.dtype()) ? x : cast(x, real), 1, -1);
    return cast(moveaxis(interpolate(source, images, pixels, *this), -1, 1), x.dtype());
  }
};

const Op<GridSample> grid_sample_op{
    {.name = "grid_sample",
     .operands = {"input", "grid"},
     .examples = {{{f32({2, 19, 4, 5}), f32({2, "n", 3, 2})}, {{"padding_mode", "reflection"}}}}}};

struct AffineGrid {
  Shape size;  // of the image: [batch, channels, spatial axes…]
  bool align_corners = false;
  void attributes(Attributes& a) {
    a.dims("size", size);
    a.flag("align_corners", align_corners);
  }

  /// The center of a pixel, where the image runs from -1 to 1.
  [[nodiscard]] Expr center(const Expr& pixel, const Dim& extent, DType dtype) const {
    if (align_corners) return cast(dtype, 2 * pixel) / cast(dtype, max(extent - 1, 1)) - 1;
    return cast(dtype, 2 * pixel + 1) / cast(dtype, extent) - 1;
  }

  [[nodiscard]] Tensor algorithm(const Tensor& theta) const {
    const int count = static_cast<int>(size.size()) - 2;
    require(count > 0 && is_float(theta.dtype()), "{} cannot map an image of {}", theta.type(),
            size);
    require_shape(theta, {size[0], count, count + 1},
                  "theta must be [batch, n, n + 1] for n spatial axes");
    return compute("y", joined(without(size, {1}), {count}), [&](const Index& i) {
      Expr total = widen(theta({i[0], i.back(), count}));
      for (int k = 0; k < count; ++k) {
        total += widen(theta({i[0], i.back(), k})) *
                 center(i[count - k], size[count + 1 - k], widen(theta.dtype()));
      }
      return cast(theta.dtype(), total);
    });
  }
};

const Op<AffineGrid> affine_grid_op{
    {.name = "affine_grid",
     .operands = {"theta"},
     .examples = {{{f32({2, 2, 3})}, {{"size", Shape{2, 1, 5, 19}}}}}}};

}  // namespace

Value grid_sample(Value x, Value grid, std::string mode, std::string padding, bool align_corners) {
  return grid_sample_op({{std::move(mode), std::move(padding), align_corners}}, x, grid);
}

}  // namespace fusewright
