#include <algorithm>
#include <cmath>

#include <fusewright/ops/nn.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// Gives each element of a block the value of its block.
struct RepeatBlocks {
  int64_t axis = 0;
  int64_t block_size = 1;
  Dim extent;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.integer("block_size", block_size);
    a.dim("extent", extent);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& values) const {
    require(block_size > 0, "block_size cannot be {}", block_size);
    const int along = normalize_axis(axis, values.rank());
    require_equal(values.extent(along), ceil_div(extent, block_size),
                  fmt::format("{} does not have one element for each {} of {} along axis {}",
                              values.shape(), block_size, extent, along));
    return compute("y", with(values.shape(), along, extent), [&](const Index& i) {
      return values(with(i, along, i[along] / Dim(block_size)));
    });
  }
};

const Op<RepeatBlocks> repeat_blocks_op{
    {.name = "repeat_blocks",
     .examples = {{{f32({"n", 3})}, {{"axis", 1}, {"block_size", 8}, {"extent", 19}}}}}};

/// round(x) + zero_point, saturated to the type of the zero point or else to so many `bits`. Halves
/// go to the even neighbour, and NaN goes to the lowest level.
struct RoundToLevels {
  int64_t bits = 0;
  void attributes(Attributes& a) { a.integer("bits", bits); }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& zero_point) const {
    require_dtypes({x}, Takes::floats);
    const DType dtype = zero_point.dtype();
    require(is_integer(dtype) && size_of(dtype) <= 4,
            "quantized values are integers of up to 32 bits, not {}", dtype);
    require(bits >= 0 && bits <= 8 * size_of(dtype), "{} has no {} bits", dtype, bits);
    const double count = std::ldexp(1, bits == 0 ? 8 * size_of(dtype) : static_cast<int>(bits));
    const double lowest = kind_of(dtype) == DTypeKind::signed_integer ? -count / 2 : 0;
    const bool is_wide = size_of(dtype) == 4 || x.dtype() == DType::f64;
    const DType real = is_wide ? DType::f64 : DType::f32;
    const DType whole = is_wide ? DType::u64 : DType::u32;

    return map_elements({x, zero_point}, [&](const std::vector<Expr>& operands) {
      const Expr low = literal(real, lowest) - cast(real, operands[1]);
      const Expr level = cast(real, operands[0]);
      // Adding this rounds to a whole number, and leaves it in the low bits. The bits of positive
      // numbers are in their order, so the upper limit can be applied to those.
      const Expr rounder = literal(real, is_wide ? 0x1.8p52 : 0x1.8p23);
      const auto bits_of = [&](const Expr& y) {
        return Halide::reinterpret(halide_type(whole), y + rounder);
      };
      const Expr shifted =
          bits_of(Halide::select(level > low, level, low)) + cast(whole, operands[1]);
      return cast(dtype, Halide::min(shifted, bits_of(literal(real, lowest + count - 1))));
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value x, Value zero_point) const;
};

const Op<RoundToLevels> round_to_levels_op{
    {.name = "round_to_levels",
     .conversion = true,
     .operands = {"input", "zero_point"},
     .examples = {{{f32({"n", 37}), u8({})}}, {{f16({3, 5}), i8({5})}, {{"bits", 4}}}}}};

std::optional<Value> RoundToLevels::lower(Value x, Value zero_point) const {
  const Shape shape = broadcast_shapes(x.shape(), zero_point.shape());
  if (x.shape() == shape && zero_point.shape() == shape) return std::nullopt;
  return round_to_levels_op(*this, broadcast_to(x, shape), broadcast_to(zero_point, shape));
}

struct Quantization {
  int64_t axis = 1;
  int64_t block_size = 0;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.integer("block_size", block_size);
  }

  /// A scale or a zero point, in a form that broadcasts to `x`.
  [[nodiscard]] Value parameter(Value values, DType dtype, Value x) const {
    if (product(values.shape()) == 1) return cast(reshape(values, {}), dtype);
    require(block_size >= 0, "block_size cannot be {}", block_size);
    const int along = normalize_axis(axis, x.rank());
    const Dim extent = x.shape()[along];
    const Shape expected =
        block_size == 0 ? Shape{extent} : with(x.shape(), along, ceil_div(extent, block_size));
    const std::string mismatch = fmt::format("{:?} is {} but must be a scalar or {}",
                                             values.label(), values.shape(), expected);
    require(values.shape().size() == expected.size(), "{}", mismatch);
    for (size_t i = 0; i < expected.size(); ++i) {
      for (const int sign : {1, -1})
        x.graph().add_guard({(values.shape()[i] - expected[i]) * sign, mismatch});
    }
    values = cast(values, dtype);
    if (block_size > 0) return repeat_blocks_op({along, block_size, extent}, values);
    return reshape(values, joined(Shape{extent}, Shape(x.rank() - 1 - along, 1)));
  }
};

void require_scale(Value scale) {
  require(is_float(scale.dtype()), "takes a floating-point scale, not {}", scale.dtype());
}

bool is_all_zeros(Value values) {
  const std::optional<Array>& array = values.node().constant;
  return array && std::ranges::all_of(array->numbers(), [](double x) { return x == 0; });
}

/// (x - zero_point) * scale, in the type of the scale.
struct Dequantize : Quantization {
  [[nodiscard]] Value lower(Value x, Value scale, std::optional<Value> zero_point) const {
    require(x.dtype() != DType::boolean && size_of(x.dtype()) <= 4,
            "quantized values are numbers of up to 32 bits, not {}", x.dtype());
    require_scale(scale);
    const DType wide = widen(scale.dtype());
    Value level = cast(x, wide);
    if (zero_point) {
      require(zero_point->dtype() == x.dtype() || is_float(zero_point->dtype()),
              "{:?} is {} but its zero point is {}", x.label(), x.dtype(), zero_point->dtype());
      const Value zero = parameter(*zero_point, wide, x);
      if (!is_all_zeros(*zero_point)) level = level - zero;
    }
    return cast(level * parameter(scale, wide, x), scale.dtype());
  }
};

const Op<Dequantize> dequantize_op{
    {.name = "dequantize",
     .operands = {"input", "scale", "zero_point"},
     .examples = {{{i8({"n", 37}), f32({})}},
                  {{i8({19}), f32({19})}, {{"axis", 0}}},
                  {{u8({5, 19}), f16({5}), u8({5})}, {{"axis", 0}}},
                  {{i8({"n", 19}), f32({"n", 3})}, {{"block_size", 8}}}}}};

/// x / scale, which is rounded to the type of the scale, and then to levels. With a floating-point
/// zero point it is that quotient plus the zero point, for `encode_fp8` to round.
struct Quantize : Quantization {
  int64_t bits = 0;
  void attributes(Attributes& a) {
    Quantization::attributes(a);
    a.integer("bits", bits);
  }

  [[nodiscard]] Value lower(Value x, Value scale, Value zero_point) const {
    require_scale(scale);
    const DType wide = widen(scale.dtype());
    const Value ratio = cast(cast(x, wide) / parameter(scale, wide, x), scale.dtype());
    const Value zero = parameter(zero_point, zero_point.dtype(), x);
    if (!is_float(zero.dtype())) return round_to_levels_op({bits}, ratio, zero);
    return cast(ratio, zero.dtype()) + zero;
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

Value round_to_levels(Value x, Value zero_point, int bits) {
  return round_to_levels_op({bits}, x, zero_point);
}

}  // namespace fusewright
