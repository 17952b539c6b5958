#include <fusewright/ops/nn.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

struct Quantization {
  int64_t axis = 1;
  int64_t block_size = 0;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.integer("block_size", block_size);
  }

  /// The scale or the zero point of element `i` of `x`.
  [[nodiscard]] Expr parameter(const Tensor& values, const Tensor& x, const Index& i) const {
    if (product(values.shape()) == 1) return values(Index(values.rank(), 0));
    require(block_size >= 0, "block_size cannot be {}", block_size);
    const int along = normalize_axis(axis, x.rank());
    const Shape expected = block_size == 0
                               ? Shape{x.extent(along)}
                               : with(x.shape(), along, ceil_div(x.extent(along), block_size));
    require_shape(values, expected,
                  fmt::format("{:?} is {} but must be a scalar or {}", values.label(),
                              values.shape(), expected));
    return values(block_size == 0 ? Index{i[along]} : with(i, along, i[along] / Dim(block_size)));
  }
};

void require_levels(const Tensor& x) {
  require(is_integer(x.dtype()) && size_of(x.dtype()) <= 4,
          "quantized values are integers of up to 32 bits, not {}", x.dtype());
}

/// (x - zero_point) * scale, in the type of the scale.
struct Dequantize : Quantization {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scale,
                                 const std::optional<Tensor>& zero_point) const {
    require_levels(x);
    require_dtypes({scale}, Takes::floats);
    require_dtypes({x, zero_point.value_or(x)}, Takes::numbers);
    return compute("y", x.shape(), [&](const Index& i) {
      const DType wide = widen(scale.dtype());
      Expr level = cast(wide, x(i));
      if (zero_point) level -= cast(wide, parameter(*zero_point, x, i));
      return cast(scale.dtype(), level * widen(parameter(scale, x, i)));
    });
  }
};

const Op<Dequantize> dequantize_op{
    {.name = "dequantize",
     .operands = {"input", "scale", "zero_point"},
     .examples = {{{i8({"n", 37}), f32({})}},
                  {{u8({5, 19}), f16({5}), u8({5})}, {{"axis", 0}}},
                  {{i8({"n", 19}), f32({"n", 3})}, {{"block_size", 8}}}}}};

/// round(x / scale) + zero_point, saturated to the type of the zero point. The division is in the
/// type of the scale, halves go to the even neighbour, and NaN goes to the lowest level.
struct Quantize : Quantization {
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scale,
                                 const Tensor& zero_point) const {
    require_dtypes({scale}, Takes::floats);
    require_levels(zero_point);
    const Halide::Type levels = halide_type(zero_point.dtype());
    const DType exact = levels.bits() == 32 ? DType::f64 : widen(scale.dtype());
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr ratio = cast(widen(scale.dtype()), x(i)) / widen(parameter(scale, x, i));
      const Expr level = cast(exact, Halide::round(widen(cast(scale.dtype(), ratio)))) +
                         cast(exact, parameter(zero_point, x, i));
      const Expr low = cast(exact, levels.min());
      const Expr high = cast(exact, levels.max());
      return Halide::cast(levels, Halide::select(level > high, high, level > low, level, low));
    });
  }
};

const Op<Quantize> quantize_op{
    {.name = "quantize",
     .operands = {"input", "scale", "zero_point"},
     .examples = {{{f32({"n", 37}), f32({}), u8({})}}, {{f16({3, 5}), f16({5}), i16({5})}}}}};

}  // namespace

Value quantize(Value x, Value scale, Value zero_point, int axis, int64_t block_size) {
  return quantize_op({{axis, block_size}}, x, scale, zero_point);
}

Value dequantize(Value x, Value scale, Value zero_point, int axis, int64_t block_size) {
  return dequantize_op({{axis, block_size}}, x, scale, zero_point);
}

}  // namespace fusewright
