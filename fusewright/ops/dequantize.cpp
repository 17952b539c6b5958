#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// (x - zero_point) * scale, with one scale for the tensor or one for each position along `axis`.
struct Dequantize {
  int64_t axis = 1;
  void attributes(Attributes& a) { a.integer("axis", axis); }

  [[nodiscard]] Expr parameter(const Tensor& values, const Tensor& x, const Index& i) const {
    if (product(values.shape()) == 1) return values(Index(values.rank(), 0));
    const int along = normalize_axis(axis, x.rank());
    const std::string mismatch = fmt::format("{:?} is {} but must be a scalar or [{}]",
                                             values.label(), values.shape(), x.extent(along));
    require(values.rank() == 1, "{}", mismatch);
    require_equal(values.extent(0), x.extent(along), mismatch);
    return values({i[along]});
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scale,
                                 const std::optional<Tensor>& zero_point) const {
    require(is_integer(x.dtype()) && size_of(x.dtype()) <= 4, "cannot dequantize {}", x.type());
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
     .onnx = "DequantizeLinear",
     .examples = {{{i8({"n", 37}), f32({})}}, {{u8({5, 19}), f16({5}), u8({5})}, {{"axis", 0}}}}}};

}  // namespace
}  // namespace fusewright
