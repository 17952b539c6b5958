// Numbers that no element type holds. They lie in tensors of u8, and these ops read them.
#include <algorithm>
#include <bit>
#include <cmath>

#include <fusewright/ops/nn.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

void require_bytes(const Tensor& x) {
  require(x.dtype() == DType::u8, "takes u8, not {}", x.dtype());
}

struct UnpackBits {
  int64_t bits = 4;
  std::string encoding = "unsigned";
  void attributes(Attributes& a) {
    a.integer("bits", bits);
    a.choice("encoding", encoding, {"unsigned", "signed", "excess"});
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_bytes(x);
    require(bits == 2 || bits == 4 || bits == 8, "fields have 2, 4 or 8 bits, not {}", bits);
    const int last = normalize_axis(-1, x.rank());
    const int width = static_cast<int>(bits);
    const int count = 8 / width;
    const int half = 1 << (width - 1);
    return compute("y", with(x.shape(), last, x.extent(last) * count), [&](const Index& i) {
      const Expr byte = x(with(i, last, count == 1 ? i[last] : i[last] / count));
      Expr field =
          count == 1 ? byte : byte >> cast(DType::u8, i[last] % count * width) & (2 * half - 1);
      if (encoding == "unsigned") return field;
      return cast(DType::i8, (encoding == "signed" ? field ^ half : field) - half);
    });
  }
};

const Op<UnpackBits> unpack_bits_op{
    {.name = "unpack_bits",
     .conversion = true,
     .examples = {{{u8({"n", 19})}},
                  {{u8({3, "n"})}, {{"encoding", "signed"}}},
                  {{u8({37})}, {{"bits", 2}, {"encoding", "excess"}}}}}};

/// One of the 8-bit floats. In the "fnuz" kinds the pattern of -0 is the one NaN.
struct Fp8 {
  std::string format = "e4m3fn";
  void attributes(Attributes& a) {
    a.choice("format", format, {"e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz"});
  }

  [[nodiscard]] bool has_one_zero() const { return format.ends_with("uz"); }
  [[nodiscard]] bool has_infinity() const { return format == "e5m2"; }
  [[nodiscard]] int fraction_bits() const { return format.starts_with("e4") ? 3 : 2; }
  [[nodiscard]] int bias() const {
    return (fraction_bits() == 3 ? 7 : 15) + (has_one_zero() ? 1 : 0);
  }
  /// The pattern of the greatest finite number.
  [[nodiscard]] int greatest() const {
    return has_one_zero() ? 0x7f : has_infinity() ? 0x7b : 0x7e;
  }
  /// The exponent of the subnormal numbers' last place.
  [[nodiscard]] int last_place() const { return 1 - bias() - fraction_bits(); }
  /// What to add to a normal number's pattern, once it is aligned with that of an f32.
  [[nodiscard]] int rebias() const { return (127 - bias()) << 23; }
};

struct DecodeFp8 : Fp8 {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_bytes(x);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr bits = cast(DType::u32, x(i));
      const Expr magnitude = bits & 0x7f;
      const Expr subnormal =
          cast(DType::f32, cast(DType::i32, magnitude)) * std::ldexp(1.0F, last_place());
      Expr wide =
          Halide::select(magnitude < 1 << fraction_bits(), Halide::reinterpret<uint32_t>(subnormal),
                         (magnitude << (23 - fraction_bits())) + rebias());
      wide =
          Halide::select(has_one_zero() ? bits == 0x80 : magnitude > greatest(), 0x7fc00000, wide);
      if (has_infinity()) wide = Halide::select(magnitude == greatest() + 1, 0x7f800000, wide);
      return Halide::reinterpret<float>(wide | (bits & 0x80) << 24);
    });
  }
};

const Op<DecodeFp8> decode_fp8_op{
    {.name = "decode_fp8",
     .conversion = true,
     .examples = {{{u8({"n", 37})}}, {{u8({300})}, {{"format", "e5m2fnuz"}}}}}};

/// Rounds to the nearest, and halves to even. What is too large becomes the greatest number if it
/// is to `saturate`, and otherwise an infinity or else NaN.
struct EncodeFp8 : Fp8 {
  bool saturate = true;
  void attributes(Attributes& a) {
    Fp8::attributes(a);
    a.flag("saturate", saturate);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::floats);
    const int dropped = 23 - fraction_bits();
    // The last place of this number is that of the subnormals, so adding it rounds to them.
    const float rounder = std::ldexp(1.0F, last_place() + 23);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr bits = Halide::reinterpret<uint32_t>(cast(DType::f32, x(i)));
      const Expr magnitude = bits & 0x7fffffff;
      const Expr subnormal =
          Halide::reinterpret<uint32_t>(Halide::reinterpret<float>(magnitude) + rounder) -
          Expr(std::bit_cast<uint32_t>(rounder));
      const Expr normal =
          (magnitude - rebias() + ((1 << (dropped - 1)) - 1) + (magnitude >> dropped & 1)) >>
          dropped;
      const Expr rounded =
          Halide::min(Halide::select(magnitude < rebias() + (1 << 23), subnormal, normal),
                      greatest() + (saturate ? 0 : 1));
      const Expr sign = bits >> 24 & 0x80;
      const Expr is_nan = magnitude > 0x7f800000;
      return cast(DType::u8, has_one_zero()
                                 ? Halide::select(is_nan, 0x80, rounded == 0, 0, rounded | sign)
                                 : Halide::select(is_nan, 0x7f, rounded) | sign);
    });
  }
};

const Op<EncodeFp8> encode_fp8_op{
    {.name = "encode_fp8",
     .conversion = true,
     .examples = {{{f32({"n", 37})}}, {{f16({37})}, {{"format", "e5m2"}, {"saturate", 0}}}}}};

}  // namespace

Value unpack_bits(Value x, int bits, std::string encoding) {
  return unpack_bits_op({bits, std::move(encoding)}, x);
}

Value decode_fp8(Value x, std::string format) { return decode_fp8_op({{std::move(format)}}, x); }

Value encode_fp8(Value x, std::string format, bool saturate) {
  return encode_fp8_op({{std::move(format)}, saturate}, x);
}

}  // namespace fusewright
