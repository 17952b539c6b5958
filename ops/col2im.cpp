#include <fusewright/ops/pointwise.h>
#include <fusewright/ops/window.h>

namespace fusewright {
namespace {

/// The adjoint of im2col. `x` is [batch, channels × taps, windows], and each pixel of the result
/// adds up the taps that fall on it.
struct Col2Im {
  Window window;
  Shape image_shape, block_shape;
  void attributes(Attributes& a) {
    list_attributes(a, window);
    a.dims("image_shape", image_shape);
    a.dims("block_shape", block_shape);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(x.rank() == 3, "takes [batch, channels × taps, windows], not {}", x.type());
    const Dim channels = x.extent(1) / max(product(block_shape), 1);
    const Shape shape = joined(Shape{x.extent(0), channels}, image_shape);
    const std::vector<WindowAxis> axes = window_axes(window, {x.dtype(), shape}, block_shape);
    Dim windows = 1;
    for (const WindowAxis& axis : axes) {
      require_at_least(axis.positions(), 1, "the block does not fit the padded image");
      windows = windows * axis.positions();
    }
    require_shape(
        x, {x.extent(0), channels * product(block_shape), windows},
        fmt::format("{} are not the blocks of {} in {}", x.shape(), block_shape, image_shape));

    const int rank = static_cast<int>(shape.size());
    const auto term = [&](const Index& i) {
      Expr row = i[1];
      Expr column = 0;
      Expr falls_here = literal(DType::boolean, 1);
      for (int k = 0; k < rank - 2; ++k) {
        const WindowAxis& axis = axes[k];
        const Expr start = i[2 + k] + axis.before - i[rank + k] * Dim(axis.dilation);
        const Expr position = start / Dim(axis.stride);
        falls_here = falls_here && start >= 0 && start % Dim(axis.stride) == 0 &&
                     position < axis.positions();
        row = row * axis.taps + i[rank + k];
        column = column * axis.positions() + Halide::clamp(position, 0, axis.positions() - 1);
      }
      const Expr value = widen(x({i[0], row, column}));
      return Halide::select(falls_here, value, number(value, 0));
    };
    const Combiner adds = x.dtype() == DType::boolean ? Combiner::max : Combiner::sum;
    const Tensor sums =
        reduce("sums", adds, joined(shape, block_shape), axis_range(rank, 2 * rank - 2), term);
    return compute("y", shape, [&](const Index& i) { return cast(x.dtype(), sums(i)); });
  }
};

const Op<Col2Im> col2im_op{{.name = "col2im",
                            .examples = {{{f32({"n", 12, 20})},
                                          {{"image_shape", Shape{3, 21}},
                                           {"block_shape", Shape{2, 3}},
                                           {"strides", Shape{1, 2}}}}}}};

}  // namespace
}  // namespace fusewright
