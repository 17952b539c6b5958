// A pool is a reduction over the sliding windows of a padded image. The windows only reindex, so
// they fuse into the reduction and are never stored.
#include <algorithm>

#include <fusewright/ops/pointwise.h>
#include <fusewright/ops/window.h>

namespace fusewright {
namespace {

/// [batch, channels, position…, tap…].
struct SlidingWindows {
  std::vector<int64_t> size;
  Window window;
  void attributes(Attributes& a) {
    a.integers("kernel_shape", size);
    a.integers("strides", window.strides);
    a.integers("dilations", window.dilations);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Shape taps(size.begin(), size.end());
    const std::vector<WindowAxis> axes = window_axes(window, x.type(), taps);
    const Shape shape = joined(joined(only(x.shape(), {0, 1}), positions_of(axes)), taps);
    return compute("y", shape, [&](const Index& i) {
      return x(joined(only(i, {0, 1}),
                      tap_at(axes, without(i, {0, 1}), without(i, axis_range(0, x.rank())))));
    });
  }
};

const Op<SlidingWindows> sliding_windows_op{
    {.name = "sliding_windows",
     .examples = {{{f32({"n", 2, 19})}, {{"kernel_shape", 3}, {"strides", 2}}}}}};

struct Pool {
  std::vector<int64_t> size;
  Window window;
  bool ceil_mode = false;
  void attributes(Attributes& a) {
    a.integers("kernel_shape", size);
    list_attributes(a, window);
    a.flag("ceil_mode", ceil_mode);
  }

  [[nodiscard]] std::vector<WindowAxis> axes_of(Value x) const {
    return window_axes(window, x.type(), {size.begin(), size.end()});
  }

  /// With the overhang of the last window counted as padding.
  [[nodiscard]] std::vector<WindowAxis> with_overhang(std::vector<WindowAxis> axes) const {
    if (!ceil_mode || (window.auto_pad != "NOTSET" && !window.auto_pad.empty())) return axes;
    for (WindowAxis& axis : axes) {
      const Dim end = axis.before + axis.extent;
      const Dim last =
          min(ceil_div(end + axis.after - axis.reach(), axis.stride), (end - 1) / axis.stride);
      axis.after = last * axis.stride + axis.reach() - end;
    }
    return axes;
  }

  [[nodiscard]] Value windows(Value x, const std::vector<WindowAxis>& axes, Value fill) const {
    return sliding_windows_op({size, window}, pad(x, padding_of(with_overhang(axes)), fill));
  }

  [[nodiscard]] std::vector<int64_t> taps() const {
    const Axes axes = axis_range(-static_cast<int>(size.size()), 0);
    return {axes.begin(), axes.end()};
  }

  [[nodiscard]] Value reduce_windows(Value (*reduce)(Value, std::vector<int64_t>, bool), Value x,
                                     const std::vector<WindowAxis>& axes, Value fill) const {
    if (!is_worth_separating(axes)) return reduce(windows(x, axes, fill), taps(), false);
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const Pool pass = along(axis, axes);
      x = reduce(pass.windows(x, pass.axes_of(x), fill), taps(), false);
    }
    return x;
  }

  /// Whether a pass along each axis in turn does less work than one over whole windows. A pass
  /// stores and loads its results, which costs about as much as a few taps.
  [[nodiscard]] bool is_worth_separating(const std::vector<WindowAxis>& axes) const {
    constexpr double cost_of_a_pass = 4;
    double whole = 1;
    double separate = 0;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      const auto taps = static_cast<double>(size[axis]);
      whole *= taps;
      separate = separate * static_cast<double>(axes[axis].stride) + taps + cost_of_a_pass;
    }
    return separate < whole + cost_of_a_pass;
  }

  /// The pool that moves along only one of the `axes`.
  [[nodiscard]] Pool along(size_t axis, const std::vector<WindowAxis>& axes) const {
    const std::vector<int64_t> ones(axes.size(), 1);
    Pool pass{ones, {.strides = ones, .dilations = ones, .pads = Shape(2 * axes.size(), 0)}};
    const WindowAxis own = with_overhang(axes)[axis];
    pass.size[axis] = size[axis];
    pass.window.strides[axis] = own.stride;
    pass.window.dilations[axis] = own.dilation;
    pass.window.pads[axis] = own.before;
    pass.window.pads[axis + axes.size()] = own.after;
    return pass;
  }
};

Example example(DType dtype) {
  return {{{dtype, {"n", 3, 8, 38}}},
          {{"kernel_shape", Shape{3, 2}},
           {"strides", Shape{2, 2}},
           {"dilations", Shape{1, 2}},
           {"pads", Shape{1, 0, 1, 1}},
           {"ceil_mode", 1}}};
}

struct MaxPool : Pool {
  [[nodiscard]] Value lower(Value x) const {
    return reduce_windows(amax, x, axes_of(x), lowest_like(x));
  }
};

const Op<MaxPool> max_pool_op{
    {.name = "max_pool", .examples = {example(DType::f32), example(DType::i8)}}};

/// Where in the flattened input each maximum lies; the first, if several do.
struct MaxPoolPositions : Pool {
  bool column_major = false;  // among the spatial axes
  void attributes(Attributes& a) {
    Pool::attributes(a);
    a.flag("storage_order", column_major);
  }

  [[nodiscard]] Value lower(Value x) const {
    const std::vector<WindowAxis> axes = axes_of(x);
    Axes order = axis_range(0, x.rank());
    if (column_major) std::reverse(order.begin() + 2, order.end());
    const Value count = scalar(x.graph(), product(x.shape()));
    const Value positions =
        transpose(reshape(arange(x.graph(), product(x.shape())), only(x.shape(), order)),
                  {order.begin(), order.end()});
    const Value values = windows(x, axes, lowest_like(x));
    const Value is_peak =
        logical_or(equal(values, amax(values, taps(), true)), logical_not(equal(values, values)));
    return amin(where(is_peak, windows(positions, axes, count), count), taps());
  }
};

const Op<MaxPoolPositions> max_pool_positions_op{
    {.name = "max_pool_positions", .examples = {example(DType::f32)}}};

struct AveragePool : Pool {
  bool count_pads = false;
  void attributes(Attributes& a) {
    Pool::attributes(a);
    a.flag("count_include_pad", count_pads);
  }

  [[nodiscard]] Value lower(Value x) const {
    require(is_float(x.dtype()), "takes a floating-point type, not {}", x.dtype());
    const Value wide = widen(x);
    const Value zero = scalar_like(wide, 0);
    const std::vector<WindowAxis> axes = axes_of(x);
    const auto is_counted = [&](const WindowAxis& axis) {
      return count_pads ? !ceil_mode : axis.before == 0 && (-axis.after).is_nonnegative();
    };
    if (std::ranges::all_of(with_overhang(axes), is_counted)) {
      return cast(reduce_windows(mean, wide, axes, zero), x.dtype());
    }
    for (size_t i = 0; count_pads && i < axes.size(); ++i) {
      require(
          axes[i].dilation == 1 || (axes[i].after - with_overhang(axes)[i].after).is_nonnegative(),
          "count_include_pad with ceil_mode and dilations is not supported where a window hangs "
          "over the end: ONNX's test data counts the overhang, and ONNX Runtime does not");
    }
    // Each divisor is the same window's sum over ones, which extend as far as elements count.
    const Value one = scalar_like(wide, 1);
    Value ones = broadcast_to(one, with(with(x.shape(), 0, 1), 1, 1));
    std::vector<WindowAxis> uncounted = with_overhang(axes);
    if (count_pads) ones = pad(ones, padding_of(axes), one);
    for (size_t i = 0; count_pads && i < axes.size(); ++i) {
      uncounted[i].before = 0;
      uncounted[i].after = uncounted[i].after - axes[i].after;
    }
    const Value counts =
        sum(sliding_windows_op({size, window}, pad(ones, padding_of(uncounted), zero)), taps());
    return cast(reduce_windows(sum, wide, axes, zero) / counts, x.dtype());
  }
};

const Op<AveragePool> average_pool_op{
    {.name = "average_pool", .onnx = "AveragePool", .examples = {example(DType::f16)}}};

struct LpPool : Pool {
  int64_t p = 2;
  void attributes(Attributes& a) {
    Pool::attributes(a);
    a.integer("p", p);
  }

  [[nodiscard]] Value lower(Value x) const {
    require(is_float(x.dtype()) && p > 0, "takes a floating-point type and a positive p");
    const Value wide = widen(x);
    const Value powers = pow(abs(wide), scalar_like(wide, static_cast<double>(p)));
    const Value total = sum(windows(powers, axes_of(x), scalar_like(wide, 0)), taps());
    return cast(pow(total, scalar_like(wide, 1 / static_cast<double>(p))), x.dtype());
  }
};

const Op<LpPool> lp_pool_op{
    {.name = "lp_pool", .onnx = "LpPool", .examples = {example(DType::f32)}}};

}  // namespace

Value max_pool(Value x, std::vector<int64_t> size, Window window, bool ceil_mode) {
  return max_pool_op({{std::move(size), std::move(window), ceil_mode}}, x);
}

Value average_pool(Value x, std::vector<int64_t> size, Window window, bool ceil_mode,
                   bool count_pads) {
  return average_pool_op({{std::move(size), std::move(window), ceil_mode}, count_pads}, x);
}

}  // namespace fusewright
