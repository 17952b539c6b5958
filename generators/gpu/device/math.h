// The elementary functions of device code, in f64 and without any library. They follow C99 Annex F
// for special values and are within 4 ulps over the whole range. fmod is exact, and so is pow where
// an integer power is representable. The compiler must not contract or reassociate arithmetic.

// A constant's `_rest` is what rounding it to f64 left out.
constexpr f64 fw_ln2 = 0.6931471805599453;
constexpr f64 fw_ln2_rest = 2.3190468138462996e-17;
constexpr f64 fw_half_pi = 1.5707963267948966;
constexpr f64 fw_half_pi_rest = 6.123233995736766e-17;

/// The bits of 2/pi, after a word of zeros that stands for the integer part.
FW_TABLE u64 fw_two_over_pi[] = {
    0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041,
    0xfe5163abdebbc561, 0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e,
    0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4, 0x9c845f8bbdf9283b,
    0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
    0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab};

FW_FUNCTION f64 fw_infinity() { return fw_bits<f64>(0x7ffULL << 52); }
FW_FUNCTION f64 fw_nan() { return fw_bits<f64>(0xfffULL << 51); }

FW_FUNCTION f64 fw_copysign(f64 x, f64 y) {
  return fw_bits<f64>(fw_bits<u64>(fw_abs(x)) | (fw_bits<u64>(y) & 1ULL << 63));
}

/// x 2^n, in two steps because 2^n alone may be out of range.
FW_FUNCTION f64 fw_scale(f64 x, i32 n) {
  return x * fw_bits<f64>(u64(1023 + n / 2) << 52) * fw_bits<f64>(u64(1023 + n - n / 2) << 52);
}

/// digits 2^exponent, with digits in [2^52, 2^53).
struct FwParts {
  u64 digits;
  i32 exponent;
};

/// x is positive and finite.
FW_FUNCTION FwParts fw_parts(f64 x) {
  const u64 bits = fw_bits<u64>(x);
  if (bits >> 52 != 0) return {bits << 12 >> 12 | 1ULL << 52, i32(bits >> 52) - 1075};
  const i32 shift = fw_leading_zeros(bits) - 11;
  return {bits << shift, -1074 - shift};
}

/// high + low, for twice the precision of f64.
struct FwWide {
  f64 high, low;
};

FW_FUNCTION FwWide fw_wide_sum(FwWide a, FwWide b) {
  const f64 sum = a.high + b.high, b_share = sum - a.high;
  return {sum, (a.high - (sum - b_share)) + (b.high - b_share) + (a.low + b.low)};
}

FW_FUNCTION FwWide fw_wide_product(FwWide a, FwWide b) {
  const f64 product = a.high * b.high;
  return {product, fw_fma(a.high, b.low, fw_fma(a.low, b.high, fw_fma(a.high, b.high, -product)))};
}

/// e^r - 1 - r for |r| up to ln(2)/2.
FW_FUNCTION f64 fw_exp_tail(f64 r) {
  f64 sum = 1;
  for (i32 n = 14; n > 2; --n) sum = fw_fma(sum, r * (1.0 / n), 1.0);
  return 0.5 * r * r * sum;
}

/// e^x 2^shift. The error before the last rounding is under half an ulp, which exact powers need.
FW_FUNCTION f64 fw_scaled_exp(FwWide x, i32 shift) {
  if (!(fw_abs(x.high) < 750)) return x.high < 0 ? 0 : x.high * fw_infinity();
  const f64 k = fw_round(x.high * (1 / fw_ln2));
  const f64 r = fw_fma(-k, fw_ln2, x.high), rest = fw_fma(-k, fw_ln2_rest, x.low);
  const f64 head = 1 + r, tail = (1 - head + r) + fw_exp_tail(r);
  return fw_scale(head + fw_fma(head + tail, rest, tail), i32(k) + shift);
}

FW_FUNCTION f64 fw_exp(f64 x) { return fw_scaled_exp({x, 0}, 0); }

FW_FUNCTION f64 fw_expm1(f64 x) {
  if (!(fw_abs(x) < 40)) return fw_exp(x) - 1;
  const f64 k = fw_round(x * (1 / fw_ln2)), power = fw_scale(1.0, i32(k));
  const f64 r = fw_fma(-k, fw_ln2, x), tail = fw_fma(-k * fw_ln2_rest, 1 + r, fw_exp_tail(r));
  return fw_copysign(fw_fma(power, tail, fw_fma(power, r, power - 1)), x);
}

/// 1/first + z/(first + 2) + z^2/(first + 4) + ...: the series of atanh, and of atan for z < 0.
template <i32 first, i32 last>
FW_FUNCTION f64 fw_odd_series(f64 z) {
  f64 sum = 1.0 / last;
  for (i32 n = last - 2; n >= first; n -= 2) sum = fw_fma(sum, z, 1.0 / n);
  return sum;
}

/// The f for which a positive, finite x is (1 + f) 2^k, with 1 + f within a factor sqrt(2) of 1.
FW_FUNCTION f64 fw_reduce_octaves(f64 x, f64& k) {
  const FwParts parts = fw_parts(x);
  const f64 m = f64(parts.digits) * 0x1p-52;
  k = parts.exponent + (m > 1.414 ? 53 : 52);
  return (m > 1.414 ? 0.5 * m : m) - 1;
}

FW_FUNCTION f64 fw_log(f64 x) {
  if (!(x > 0 && x < fw_infinity())) return x == 0 ? -fw_infinity() : x < 0 ? fw_nan() : x;
  f64 k = 0;
  const f64 f = fw_reduce_octaves(x, k), s = f / (2 + f), z = s * s;
  // log(1 + f) = 2 atanh(s) and 2s = f - sf, so the largest term, f, has no error.
  const f64 tail = fw_fma(s, fw_fma(2 * z, fw_odd_series<3, 21>(z), -f), k * fw_ln2_rest);
  return fw_fma(k, fw_ln2, f + tail);
}

FW_FUNCTION f64 fw_log1p(f64 x) {
  const f64 sum = 1 + x;
  if (sum == 1) return x;
  return fw_log(sum) + (sum > 0 && sum < 0x1p53 ? (x - (sum - 1)) / sum : 0);
}

/// x is positive and finite. pow multiplies the error by up to 745, so f64 is not enough.
FW_FUNCTION FwWide fw_wide_log(f64 x) {
  f64 k = 0;
  const f64 f = fw_reduce_octaves(x, k);
  const FwWide divisor = fw_wide_sum({2, 0}, {f, 0});
  const f64 q = f / divisor.high;
  const FwWide s{q, (fw_fma(-q, divisor.high, f) - q * divisor.low) / divisor.high};
  const FwWide z = fw_wide_product(s, s);
  const FwWide series =
      fw_wide_sum({1.0 / 3, 0x1p-54 / 3}, {z.high * fw_odd_series<5, 25>(z.high), 0});
  const FwWide half = fw_wide_sum(s, fw_wide_product(fw_wide_product(s, z), series));
  return fw_wide_sum(fw_wide_product({k, 0}, {fw_ln2, fw_ln2_rest}), {2 * half.high, 2 * half.low});
}

FW_FUNCTION f64 fw_pow(f64 x, f64 y) {
  if (x == 1 || y == 0 || (x == -1 && fw_abs(y) == fw_infinity())) return 1;
  if (x != x || y != y) return x + y;
  const f64 a = fw_abs(x);
  const bool whole = fw_trunc(y) == y, odd = whole && fw_trunc(0.5 * y) != 0.5 * y;
  const f64 sign = odd ? fw_copysign(1, x) : 1;
  if (a == 0 || a == fw_infinity()) return sign * ((a == 0) == (y > 0) ? 0 : fw_infinity());
  if (x < 0 && !whole) return fw_nan();
  return sign * fw_scaled_exp(fw_wide_product(fw_wide_log(a), {y, 0}), 0);
}

FW_FUNCTION u64 fw_high_product(u64 a, u64 b) {
  const u64 a0 = u32(a), a1 = a >> 32, b0 = u32(b), b1 = b >> 32;
  const u64 middle = a1 * b0 + (a0 * b0 >> 32);
  return a1 * b1 + (middle >> 32) + ((a0 * b1 + u32(middle)) >> 32);
}

FW_FUNCTION u64 fw_two_over_pi_from(i32 bit) {
  const i32 word = bit >> 6, shift = bit & 63;
  return fw_two_over_pi[word] << shift | fw_two_over_pi[word + 1] >> 1 >> (63 - shift);
}

/// The r in about [-pi/4, pi/4] for which |x| is r + quadrant pi/2, modulo 2 pi.
FW_FUNCTION f64 fw_reduce_quadrants(f64 x, i32& quadrant) {
  const f64 a = fw_abs(x);
  if (a < 0x1p30) {
    const f64 k = fw_round(a * (1 / fw_half_pi));
    const FwWide rest = fw_wide_product({-k, 0}, {fw_half_pi_rest, -1.4973849048591698e-33});
    const FwWide r = fw_wide_sum({fw_fma(-k, fw_half_pi, a), 0}, rest);
    quadrant = i32(k);
    return r.high + r.low;
  }
  if (!(a < fw_infinity())) return fw_nan();
  // Payne-Hanek: high:low is a 2/pi modulo 4, with 126 fraction bits, of which at most 62 cancel.
  // The bits of 2/pi before `first` only add multiples of 4.
  const auto [digits, exponent] = fw_parts(a);
  const i32 first = exponent + 62;
  const u64 middle = fw_two_over_pi_from(first + 64);
  const u64 carried = fw_high_product(digits, fw_two_over_pi_from(first + 128));
  const u64 low = digits * middle + carried;
  const u64 high =
      digits * fw_two_over_pi_from(first) + fw_high_product(digits, middle) + (low < carried);
  quadrant = i32((high + (1ULL << 61)) >> 62);
  const i64 fraction = i64(high - (u64(quadrant) << 62));
  const FwWide wide =
      fw_wide_sum({f64(fraction & ~1023), 0}, {f64(fraction & 1023), f64(low) * 0x1p-64});
  const FwWide r = fw_wide_product(wide, {fw_half_pi, fw_half_pi_rest});
  return (r.high + r.low) * 0x1p-62;
}

/// sin(r + quadrant pi/2) for a reduced r. Summing both series keeps threads from diverging.
FW_FUNCTION f64 fw_quadrant_sin(f64 r, i32 quadrant) {
  const f64 z = -r * r;
  f64 odd = 0, even = 0;
  for (i32 n = 16; n > 0; n -= 2) {
    odd = fw_fma(odd, z, z) * (1.0 / (n * (n + 1)));
    even = fw_fma(even, z, z) * (1.0 / (n * (n - 1)));
  }
  return ((quadrant & 1) != 0 ? 1 + even : fw_fma(r, odd, r)) * ((quadrant & 2) != 0 ? -1 : 1);
}

FW_FUNCTION f64 fw_sin(f64 x) {
  i32 quadrant = 0;
  const f64 r = fw_reduce_quadrants(x, quadrant);
  return fw_copysign(1, x) * fw_quadrant_sin(r, quadrant);
}

FW_FUNCTION f64 fw_cos(f64 x) {
  i32 quadrant = 0;
  const f64 r = fw_reduce_quadrants(x, quadrant);
  return fw_quadrant_sin(r, quadrant + 1);
}

FW_FUNCTION f64 fw_tan(f64 x) {
  i32 quadrant = 0;
  const f64 r = fw_reduce_quadrants(x, quadrant);
  return fw_copysign(1, x) * fw_quadrant_sin(r, quadrant) / fw_quadrant_sin(r, quadrant + 1);
}

FW_FUNCTION f64 fw_atan2(f64 y, f64 x) {
  const f64 run = fw_abs(x), rise = fw_abs(y);
  const bool steep = rise > run;
  // Two zeros and two infinities have an angle but no quotient.
  const f64 t = rise == run ? f64(run != 0) : (steep ? run : rise) / (steep ? rise : run);
  // atan(t) = atan(c) + atan(u), for a c of 0, 1/2 or 1 that keeps |u| under 0.3.
  const f64 c = t < 0.3 ? 0 : t < 0.75 ? 0.5 : 1;
  const f64 atan_c = t < 0.3 ? 0 : t < 0.75 ? 0.4636476090008061 : fw_half_pi / 2;
  const f64 u = (t - c) / fw_fma(t, c, 1.0), z = -u * u;
  f64 angle = atan_c + fw_fma(u * z, fw_odd_series<3, 29>(z), u);
  if (steep) angle = fw_half_pi - (angle - fw_half_pi_rest);
  if (fw_bits<i64>(x) < 0) angle = 2 * fw_half_pi - (angle - 2 * fw_half_pi_rest);
  return fw_copysign(angle, y);
}

FW_FUNCTION f64 fw_atan(f64 x) { return fw_atan2(x, 1); }
FW_FUNCTION f64 fw_asin(f64 x) { return fw_atan2(x, fw_sqrt(fw_fma(-x, x, 1.0))); }
FW_FUNCTION f64 fw_acos(f64 x) { return fw_atan2(fw_sqrt(fw_fma(-x, x, 1.0)), x); }

FW_FUNCTION f64 fw_cosh(f64 x) {
  const f64 half = fw_scaled_exp({fw_abs(x), 0}, -1);
  return half + 0.25 / half;
}

FW_FUNCTION f64 fw_sinh(f64 x) {
  if (!(fw_abs(x) < 20)) return fw_copysign(fw_scaled_exp({fw_abs(x), 0}, -1), x);
  const f64 t = fw_expm1(fw_abs(x));
  return fw_copysign(0.5 * (t + t / (t + 1)), x);
}

FW_FUNCTION f64 fw_tanh(f64 x) {
  if (fw_abs(x) > 20) return fw_copysign(1, x);
  const f64 t = fw_expm1(2 * fw_abs(x));
  return fw_copysign(t / (t + 2), x);
}

FW_FUNCTION f64 fw_asinh(f64 x) {
  const f64 a = fw_abs(x);
  if (a > 0x1p30) return fw_copysign(fw_log(a) + fw_ln2, x);
  return fw_copysign(fw_log1p(a + a * a / (1 + fw_sqrt(fw_fma(a, a, 1.0)))), x);
}

FW_FUNCTION f64 fw_acosh(f64 x) {
  if (x > 0x1p30) return fw_log(x) + fw_ln2;
  return x < 1 ? fw_nan() : fw_log1p(x - 1 + fw_sqrt(fw_fma(x, x, -1.0)));
}

FW_FUNCTION f64 fw_atanh(f64 x) {
  const f64 a = fw_abs(x);
  return a > 1 ? fw_nan() : fw_copysign(0.5 * fw_log1p(2 * a / (1 - a)), x);
}

FW_FUNCTION f64 fw_erf(f64 x) {
  const f64 a = fw_abs(x), z = a * a;
  if (a >= 6) return fw_copysign(1, x);
  if (a < 1) {
    f64 sum = 0;
    for (i32 n = 18; n > 0; --n) sum = (sum + 1.0 / (2 * n + 1)) * (z * (-1.0 / n));
    const f64 lead = x * 1.1283791670955126;  // 2/sqrt(pi)
    return fw_copysign(fw_fma(lead, sum, lead), x);
  }
  // erfc(a) is a e^-z / pi times the integral of e^(-t^2) / (t^2 + z) over all t. The trapezoid
  // rule in steps of 1/2 is off by e^(-4 pi^2) and by the poles' term. One fraction holds the sum.
  constexpr f64 decay = 0.7788007830714049;  // e^(-1/4)
  f64 numerator = 0.5, denominator = z, weight = 1, ratio = decay;
  for (i32 n = 1; n <= 11; ++n) {
    weight *= ratio;
    ratio *= decay * decay;
    numerator = fw_fma(numerator, z + 0.25 * n * n, weight * denominator);
    denominator *= z + 0.25 * n * n;
  }
  const f64 poles = 2 / (fw_exp(8 * fw_half_pi * a) - 1);
  return fw_copysign(1 - (a * fw_exp(-z) * numerator / (2 * fw_half_pi * denominator) - poles), x);
}

FW_FUNCTION f64 fw_fmod(f64 x, f64 y) {
  if (!(fw_abs(x) < fw_infinity() && fw_abs(y) > 0)) return fw_nan();
  if (fw_abs(x) < fw_abs(y)) return x;
  const FwParts dividend = fw_parts(fw_abs(x)), divisor = fw_parts(fw_abs(y));
  u64 rest = dividend.digits;
  // Long division, by the 11 bits that a u64 has to spare.
  for (i32 gap = dividend.exponent - divisor.exponent; gap >= 0; gap -= 11) {
    rest = (rest << (gap < 11 ? gap : 11)) % divisor.digits;
  }
  return fw_copysign(fw_scale(f64(rest), divisor.exponent), x);
}
