// The polynomials are weighted minimax fits over the stated intervals, lowest power first.
#include <fusewright/dsl/math.h>

#include <initializer_list>
#include <limits>
#include <numbers>
#include <ranges>

namespace fusewright {
namespace {

using Halide::reinterpret;
using Halide::select;

constexpr float infinity = std::numeric_limits<float>::infinity();

// ln 2 in two parts. The first has 9 bits, so its product with any exponent is exact.
constexpr float ln2_high = 355.0F / 512;
constexpr auto ln2_low = static_cast<float>(std::numbers::ln2 - 355.0 / 512);

Expr extern_call(const std::string& name, const std::vector<Expr>& arguments) {
  using Halide::Internal::Call;
  return Call::make(arguments[0].type(), name, arguments, Call::PureExtern);
}

bool is_f64(const Expr& x) {
  require(x.type() == Halide::Float(32) || x.type() == Halide::Float(64),
          "the math functions take f32 or f64; widen() the argument, or cast it");
  return x.type().bits() == 64;
}

Expr polynomial(const Expr& x, std::initializer_list<float> coefficients) {
  Expr value;
  for (const float c : std::views::reverse(coefficients)) {
    value = value.defined() ? chained_mul_add(value, x, c) : Expr(c);
  }
  return value;
}

/// Sends NaN to `high`, so that what follows sees only finite values.
Expr finite_at_most(const Expr& x, float high) { return select(x < high, x, high); }

Expr keep_nan(const Expr& x, const Expr& result) { return select(x == x, result, x); }

Expr with_sign_of(const Expr& x, const Expr& magnitude) {
  const Expr sign = reinterpret<uint32_t>(x) & Expr(0x80000000U);
  return reinterpret<float>(reinterpret<uint32_t>(magnitude) | sign);
}

// These let NaN through, in one instruction.
Expr at_most(const Expr& x, float high) { return select(high < x, high, x); }
Expr at_least(const Expr& x, float low) { return select(low > x, low, x); }

// Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits.
constexpr float rounder = 12582912.0F;

/// e^x as `fraction` * 2^n.
struct Exponential {
  Expr fraction;
  Expr biased;  ///< Its low bits are n plus the bias.
};

/// Returns r and the bits of n plus the bias, where x times `sign` is n ln 2 + r times `sign`, and
/// |r| <= ln(2) / 2. The magnitude of x must be below 2^20.
std::pair<Expr, Expr> reduce_range(const Expr& x, float bias, float sign = 1) {
  const Expr shifted = chained_mul_add(x, sign * std::numbers::log2e_v<float>, rounder + bias);
  const Expr n = shifted - (rounder + bias);
  // Two multiply-adds in a row could be merged into one, which would lose the low part.
  return {chained_mul_add(n, -sign * ln2_high, x) - n * (sign * ln2_low),
          reinterpret<uint32_t>(shifted)};
}

/// The fraction comes multiplied by `scale`, a power of two.
Exponential exp_parts(const Expr& x, float bias, float scale = 1) {
  const auto [r, biased] = reduce_range(x, bias);
  return {polynomial(r, {scale, scale, 0.499999934F * scale, 0.166665206F * scale,
                         0.0416683879F * scale, 0.00836871522F * scale, 0.00138146018F * scale}),
          biased};
}

/// e^x for x in [-87, 88], where the result is normal.
Expr exp_in_range(const Expr& x) {
  const auto [fraction, biased] = exp_parts(x, 127);
  return fraction * reinterpret<float>(biased << 23);
}

}  // namespace

Expr cast(DType dtype, const Expr& x) {
  if (dtype == DType::boolean && !x.type().is_bool()) return widen(x) != 0;
  return Halide::cast(halide_type(dtype), x);
}

Expr literal(DType dtype, double value) {
  return Halide::Internal::make_const(halide_type(dtype), value);
}

Expr number(const Expr& like, double value) {
  return Halide::Internal::make_const(like.type(), value);
}

Expr widen(const Expr& x) {
  return x.type().is_float() && x.type().bits() == 16 ? Halide::cast<float>(x) : x;
}

// The select passes a NaN in `a` by itself. So against a constant `b`, each is one instruction.

Expr maximum(const Expr& a, const Expr& b) {
  if (a.type().is_bool()) return a || b;
  return a.type().is_float() ? keep_nan(b, select(b > a, b, a)) : Halide::max(a, b);
}

Expr minimum(const Expr& a, const Expr& b) {
  if (a.type().is_bool()) return a && b;
  return a.type().is_float() ? keep_nan(b, select(b < a, b, a)) : Halide::min(a, b);
}

Expr combine(Combiner combiner, const Expr& a, const Expr& b) {
  if (combiner == Combiner::max) return maximum(a, b);
  if (combiner == Combiner::min) return minimum(a, b);
  const Halide::Type type = a.type();
  require(!type.is_bool(), "booleans have no {}; cast them to an integer type", name_of(combiner));
  const Halide::Type wrapping = type.is_int() ? type.with_code(halide_type_uint) : type;
  const Expr x = Halide::cast(wrapping, a);
  const Expr y = Halide::cast(wrapping, b);
  return Halide::cast(type, combiner == Combiner::sum ? x + y : x * y);
}

Expr identity_of(Combiner combiner, DType dtype) {
  switch (combiner) {
    case Combiner::sum: return literal(dtype, 0);
    case Combiner::product: return literal(dtype, 1);
    case Combiner::max:
      return is_float(dtype) ? literal(dtype, -infinity) : halide_type(dtype).min();
    default: return is_float(dtype) ? literal(dtype, infinity) : halide_type(dtype).max();
  }
}

Expr chained_mul_add(const Expr& a, const Expr& b, const Expr& c) {
  if (a.type().is_float()) return extern_call(mul_add_marker, {a, b, c});
  return combine(Combiner::sum, combine(Combiner::product, a, b), c);
}

Expr mul_add(const Expr& a, const Expr& b, const Expr& c) {
  return may_be_nan(chained_mul_add(a, b, c));
}

Expr may_be_nan(const Expr& x) {
  if (!x.type().is_float()) return x;
  // This changes one bit pattern, from a NaN to another NaN.
  const Halide::Type bits = x.type().with_code(halide_type_uint);
  return reinterpret(x.type(), Halide::min(reinterpret(bits, x), bits.max() - 1));
}

namespace math {

Expr exp(const Expr& x) {
  if (is_f64(x)) return Halide::exp(x);
  // Beyond these bounds the result is 0 or infinity. Scaling in two steps reaches both, and the
  // subnormals between.
  const auto [fraction, biased] = exp_parts(at_least(at_most(x, 89), -104), 2 * 127);
  const Expr half = (biased << 22) & 0x7f800000;
  return fraction * reinterpret<float>(half) * reinterpret<float>((biased << 23) - half);
}

Expr exp_of_nonpositive(const Expr& x) {
  if (is_f64(x)) return Halide::exp(x);
  // At the bound the second factor is exactly 0. So a masked score makes no subnormal, which some
  // CPUs take a hundred cycles over.
  const auto [fraction, biased] = exp_parts(at_least(x, -104.5F), 127 + 24, 0x1p-24F);
  return fraction * reinterpret<float>(biased << 23);
}

Expr gelu(const Expr& x) {
  if (is_f64(x)) {
    const Expr share = (1 + math::erf(x * number(x, 1 / std::numbers::sqrt2))) * number(x, 0.5);
    return select(share == 0, 0, x * share);
  }
  // It is max(x, 0) - |x| Q(|x|), where Q is the normal distribution's tail. At the bound the
  // logarithm of that is -127, and the second factor exactly 0.
  const Expr a = at_most(Halide::abs(x), 10.9851F);
  const Expr log2_tail =
      polynomial(a, {-1, -1.15110829F, -0.459173044F, -0.0526244726F, 0.00727452743F,
                     -0.000314658854F, -0.000107138431F, 2.17998315e-05F, -1.30314294e-06F});
  const Expr shifted = log2_tail + (rounder + 127);
  const Expr fraction = polynomial(  // 2^r, on |r| <= 1 / 2
      log2_tail - (shifted - (rounder + 127)),
      {1, 0.693146978F, 0.24022242F, 0.0555073375F, 0.00967151667F, 0.00132647387F});
  return at_least(x, 0) - a * reinterpret<float>(reinterpret<uint32_t>(shifted) << 23) * fraction;
}

Expr log(const Expr& x) {
  if (is_f64(x)) return Halide::log(x);
  const Expr subnormal = x < std::numeric_limits<float>::min();
  const Expr bits = reinterpret<int32_t>(select(subnormal, x * 0x1p23F, x)) & 0x7fffffff;
  // x = m 2^e with m in [sqrt(1/2), sqrt(2)), and ln m = 2 atanh(s) with s = (m - 1) / (m + 1).
  const Expr e = (bits - std::bit_cast<int32_t>(std::numbers::sqrt2_v<float> / 2)) >> 23;
  const Expr f = reinterpret<float>(bits - (e << 23)) - 1;
  const Expr s = f / (f + 2);
  const Expr series = s * s * polynomial(s * s, {2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9});
  const Expr n = Halide::cast<float>(e - select(subnormal, 23, 0));
  const Expr finite = n * ln2_high + (f - (s * (f - series) - n * ln2_low));
  return select(x == 0, -infinity, x < 0, std::numeric_limits<float>::quiet_NaN(), x < infinity,
                finite, x);
}

Expr tanh(const Expr& x) {
  if (is_f64(x)) return Halide::tanh(x);
  // It is u / (u + 1), where u = (e^2a - 1) / 2. With a = n ln(2) / 2 + r, that is 2^n times the
  // same function of r, plus (2^n - 1) / 2.
  const Expr a = at_most(Halide::abs(x), 10);
  const Expr shifted = chained_mul_add(a, 2 * std::numbers::log2e_v<float>, rounder + 127);
  const Expr r = chained_mul_add(shifted - (rounder + 127), -std::numbers::ln2_v<float> / 2, a);
  const Expr series = polynomial(  // on |r| <= ln(2) / 4
      r, {0.99999994F, 0.666661739F, 0.333337605F, 0.133865282F, 0.0444240309F});
  const Expr power = reinterpret<float>(reinterpret<uint32_t>(shifted) << 23);
  const Expr u = chained_mul_add(power, chained_mul_add(r * r, series, r), power * 0.5F - 0.5F);
  return with_sign_of(x, u / (u + 1));
}

Expr erf(const Expr& x) {
  if (is_f64(x)) return extern_call("erf", {x});
  const Expr a = finite_at_most(Halide::abs(x), 4);
  const Expr near_zero = polynomial(  // erf(a) / a - 1 in a^2, on a <= 1
      a * a, {0.12837917F, -0.376126271F, 0.112836002F, -0.0268544446F, 0.00518953545F,
              -0.000802084227F, 7.88912283e-05F});
  const Expr log_erfc = polynomial(  // on 1 <= a <= 4
      a, {0.000188037052F, -1.12957841F, -0.633219919F, -0.108418551F, 0.0252082408F,
          -0.00420455627F, 0.000441335301F, -2.16867633e-05F});
  const Expr magnitude = select(a < 1, near_zero * a + a, 1 - exp_in_range(log_erfc));
  return keep_nan(x, with_sign_of(x, magnitude));
}

Expr sigmoid(const Expr& x) {
  if (is_f64(x)) {
    // e^-|x| cannot overflow, and keeps its relative accuracy in the lower tail.
    const Expr e = Halide::exp(0 - Halide::abs(x));
    return select(x < 0, e, 1) / (1 + e);
  }
  // There is a division anyway, so e^r is its Padé approximant (even + odd) / (even - odd), which
  // is a shorter chain than a polynomial. Both sides of 1 / (1 + e^-x) are scaled down, so that the
  // sum overflows only where the result is 0. At the bound the power is infinite.
  const auto [r, biased] = reduce_range(at_most(at_least(x, -104.6F), 20), 127 - 23, -1);
  const Expr even = chained_mul_add(r, r, 10.0F);
  const Expr odd = chained_mul_add(even, 1.0F / 12, 25.0F / 6) * r;
  // Scaling by an integer instruction does the job of `may_be_nan` too.
  const Expr above = reinterpret<float>(reinterpret<uint32_t>(even + odd) - (23 << 23));
  return above / chained_mul_add(even - odd, reinterpret<float>(biased << 23), above);
}

Expr expm1(const Expr& x) {
  if (is_f64(x)) return extern_call("expm1", {x});
  const Expr small = Halide::abs(x) < 0.5F;
  const Expr a = select(small, x, 0);
  const Expr series = polynomial(  // Taylor's, of (e^a - 1 - a) / a^2
      a, {1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040, 1.0F / 40320});
  return select(x == 0, x, small, a + a * a * series, math::exp(x) - 1);
}

Expr log1p(const Expr& x) {
  if (is_f64(x)) return extern_call("log1p", {x});
  // The logarithm of the rounded sum, corrected to first order for the rounding.
  const Expr u = 1 + x;
  return select(u == 1, x, math::log(u) + select(u > 0 && u < 0x1p24F, (x - (u - 1)) / u, 0));
}

Expr vector_sin(const Expr& x, bool cosine) {
  // It counts half turns. The first part of 1 / pi has 29 bits, so its product with x is exact.
  constexpr double wide_rounder = 0x1.8p52;
  const Expr wide = Halide::cast<double>(x);
  const Expr high = wide * Expr(0x1.45f306dp-2);
  const Expr low = wide * Expr(0x1.9391054a7f09dp-31);
  const Expr shifted = (cosine ? high + low + Expr(0.5) : high + low) + Expr(wide_rounder);
  const Expr whole = shifted - Expr(wide_rounder);
  const Expr rest = high - (cosine ? whole - Expr(0.5) : whole) + low;
  const Expr sign = Halide::cast<uint32_t>(reinterpret<uint64_t>(shifted)) << 31;
  const Expr r = reinterpret<float>(
      reinterpret<uint32_t>(Halide::cast<float>(rest * Expr(std::numbers::pi))) ^ sign);
  const Expr tail = polynomial(  // on |r| <= pi / 2
      r * r, {-0.166666666F, 0.00833333122F, -0.00019840881F, 2.75259604e-06F, -2.38979877e-08F});
  const Expr result = mul_add(may_be_nan(tail), r * r * r, r);
  return cosine ? result : select(Halide::abs(x) < 0x1p-12F, x, result);
}

Expr vector_atan(const Expr& x) {
  const Expr a = Halide::abs(x);
  const Expr t = select(a > 1, 1 / a, a);
  const Expr tail = polynomial(  // (atan(t) / t - 1) / t^2 in t^2, on t <= 1
      t * t, {-0.333331525F, 0.199937731F, -0.142110556F, 0.106660038F, -0.0755221248F,
              0.0432118364F, -0.0163679123F, 0.0029206879F});
  const Expr angle = mul_add(may_be_nan(tail), t * t * t, t);
  return with_sign_of(x, select(a > 1, std::numbers::pi_v<float> / 2 - angle, angle));
}

Expr library(const std::string& name, const std::vector<Expr>& arguments) {
  return extern_call(is_f64(arguments[0]) ? name : name + "f", arguments);
}

}  // namespace math
}  // namespace fusewright
