#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <random>
#include <string>
#include <vector>

// math.h is written in the dialect, so this comes first.
#include <fusewright/generators/gpu/device/dialect.h>

// Blocks of their own keep the order.
#include <fusewright/generators/gpu/device/operations.h>
//
#include <fusewright/generators/gpu/device/math.h>

namespace fusewright::test {
namespace {

using Limits = std::numeric_limits<double>;

/// The edges of the format, and of the functions' domains and ranges, with both signs.
std::vector<double> special_values() {
  // Of all doubles, this one is the closest to a multiple of pi/2.
  const double nearest_to_an_axis = std::ldexp(6381956970095103.0, 797);
  std::vector<double> values;
  for (const double value : {0.0,
                             Limits::denorm_min(),
                             Limits::min(),
                             0.5,
                             1 - 0x1p-53,
                             1.0,
                             1 + 0x1p-52,
                             2.0,
                             2.5,
                             3.0,
                             6.0,
                             std::numbers::pi / 2,
                             std::numbers::pi,
                             709.7,
                             709.8,
                             710.4,
                             710.5,
                             745.1,
                             745.2,
                             1074.0,
                             0x1p30,
                             0x1p53 - 1,
                             0x1p53,
                             nearest_to_an_axis,
                             1e300,
                             Limits::max(),
                             Limits::infinity(),
                             Limits::quiet_NaN()}) {
    values.insert(values.end(), {value, -value});
  }
  return values;
}

/// Doubles of all exponents, of the exponents where the functions bend, and close to 1.
std::vector<double> random_values(uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<double> unit(-1, 1);
  std::vector<double> values;
  for (int i = 0; i < 1500; ++i) {
    values.insert(values.end(), {std::bit_cast<double>(random()), std::ldexp(unit(random), i % 12),
                                 1 + std::ldexp(unit(random), -(i % 53))});
  }
  std::ranges::shuffle(values, random);
  return values;
}

/// Infinite where a NaN, an infinity, a zero or a sign is wrong.
double error_in_ulps(double got, long double exact) {
  const auto rounded = static_cast<double>(exact);
  if (std::isnan(got) && std::isnan(rounded)) return 0;
  if (std::signbit(got) != std::signbit(rounded)) return INFINITY;
  if (got == rounded) return 0;
  if (!std::isfinite(got) || !std::isfinite(rounded) || exact == 0) return INFINITY;
  const int exponent = std::ilogb(std::max(std::abs(rounded), Limits::min()));
  return static_cast<double>(std::abs(got - exact) / std::ldexp(1.0L, exponent - 52));
}

struct Worst {
  double error = 0, x = 0, y = 0;
};

template <typename Function, typename Exact>
void check_within(double ulps, const std::string& name, Function function, Exact exact) {
  Worst worst;
  const auto compare = [&](double x, double y) {
    const double error = error_in_ulps(function(x, y), exact(x, y));
    if (error > worst.error) worst = {error, x, y};
  };
  const std::vector<double> special = special_values(), xs = random_values(1),
                            ys = random_values(2);
  for (const double x : special) {
    for (const double y : special) compare(x, y);
  }
  for (size_t i = 0; i < xs.size(); ++i) compare(xs[i], ys[i]);
  INFO(name, " at ", worst.x, ", ", worst.y);
  CHECK(worst.error <= ulps);
}

TEST_SUITE("generators") {
  TEST_CASE("the device functions of one argument are within 4 ulps over the whole range") {
    struct Function {
      std::string name;
      double (*device)(double);
      long double (*exact)(long double);
    };
    for (const Function& function : std::vector<Function>{{"exp", fw_exp, expl},
                                                          {"expm1", fw_expm1, expm1l},
                                                          {"log", fw_log, logl},
                                                          {"log1p", fw_log1p, log1pl},
                                                          {"sin", fw_sin, sinl},
                                                          {"cos", fw_cos, cosl},
                                                          {"tan", fw_tan, tanl},
                                                          {"asin", fw_asin, asinl},
                                                          {"acos", fw_acos, acosl},
                                                          {"atan", fw_atan, atanl},
                                                          {"sinh", fw_sinh, sinhl},
                                                          {"cosh", fw_cosh, coshl},
                                                          {"tanh", fw_tanh, tanhl},
                                                          {"asinh", fw_asinh, asinhl},
                                                          {"acosh", fw_acosh, acoshl},
                                                          {"atanh", fw_atanh, atanhl},
                                                          {"erf", fw_erf, erfl}}) {
      check_within(
          4, function.name, [&](double x, double) { return function.device(x); },
          [&](double x, double) { return function.exact(x); });
    }
  }

  TEST_CASE("the device's pow and atan2 are within 4 ulps over the whole range") {
    check_within(4, "pow", fw_pow, powl);
    check_within(4, "atan2", fw_atan2, atan2l);
  }

  TEST_CASE("the device's fmod and copysign are exact") {
    check_within(0, "fmod", fw_fmod, fmodl);
    check_within(0, "copysign", fw_copysign, copysignl);
  }

  TEST_CASE("the device's pow is exact where an integer power is representable") {
    for (int base = -100; base <= 100; ++base) {
      int64_t power = base;
      for (int n = 1; n < 53 && std::abs(power) < (1LL << 53); ++n, power *= base) {
        INFO(base, " to the ", n);
        CHECK(fw_pow(base, n) == power);
        CHECK(fw_pow(base / 8.0, n) == std::ldexp(power, -3 * n));
      }
    }
    for (int n = -1074; n <= 1023; ++n) CHECK(fw_pow(2, n) == std::ldexp(1.0, n));
    CHECK(fw_pow(10, 22) == 1e22);
  }
}

}  // namespace
}  // namespace fusewright::test
