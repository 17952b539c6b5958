#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "support.h"

namespace fusewright::test {
namespace {

/// Floats spread evenly over all bit patterns, and the special values.
Array all_kinds_of_float() {
  using Limits = std::numeric_limits<float>;
  Numbers values{
      0, -0.0, 1, Limits::infinity(), -Limits::infinity(), Limits::max(), Limits::denorm_min()};
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 8191) {
    values.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  // The sine or the cosine of these is nearly 0.
  for (int64_t turns = 1; turns < INT32_MAX; turns += turns / 3000 + 1)
    values.push_back(static_cast<float>(static_cast<double>(turns) * std::numbers::pi / 2));
  return {f32({values.size()}), values};
}

double error_in_ulps(double got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (got == rounded || (std::isnan(got) && std::isnan(exact))) return 0;
  if (!std::isfinite(got) || !std::isfinite(rounded)) return INFINITY;
  return std::abs(got - exact) / (std::nextafter(std::abs(rounded), INFINITY) - std::abs(rounded));
}

TEST_SUITE("dsl") {
  TEST_CASE("the math functions are within 3 ulps over the whole range") {
    struct Function {
      std::string name;
      double (*exact)(double);
    };
    const Array x = all_kinds_of_float();
    for (const Function& function :
         std::vector<Function>{{"exp", std::exp},
                               {"log", std::log},
                               {"tanh", std::tanh},
                               {"erf", std::erf},
                               {"sqrt", std::sqrt},
                               {"sin", std::sin},
                               {"cos", std::cos},
                               {"atan", std::atan},
                               {"sigmoid", [](double v) { return 1 / (1 + std::exp(-v)); }}}) {
      for (const Isa isa : runnable_isas()) {
        const auto build = [&](const std::vector<Value>& v) {
          return v[0].graph().apply(find_op(function.name), v)[0];
        };
        const Array y = compute_with(build, {x}, {.isas = {isa}});
        std::pair<double, double> worst;
        for (int64_t i = 0; i < x.size(); ++i) {
          const double error = error_in_ulps(y.number(i), function.exact(x.number(i)));
          if (error > worst.first) worst = {error, x.number(i)};
        }
        INFO(function.name, " at ", worst.second, " on ", std::string(name_of(isa)));
        CHECK(worst.first <= 3);
      }
    }
  }

  TEST_CASE("what is fused after tanh or a sigmoid sees their NaNs and their zeros") {
    const Array x(f32({3}), {NAN, -INFINITY, INFINITY});
    for (const CompileOptions& options : every_isa()) {
      const auto check = [&](const std::function<Value(Value)>& build, const Numbers& expected) {
        const auto of_first = [&](const std::vector<Value>& v) { return build(v[0]); };
        check_values(compute_with(of_first, {x}, options), expected);
      };
      check([](Value v) { return isnan(tanh(v)); }, {1, 0, 0});
      check([](Value v) { return isnan(sigmoid(v)); }, {1, 0, 0});
      check([](Value v) { return equal(sigmoid(v), scalar_like(v, 0)); }, {0, 1, 0});
    }
  }

  TEST_CASE("GELU is within 3 ulps or 1e-7 over the whole range, and has its limits") {
    const Array x = all_kinds_of_float();
    for (const CompileOptions& options : every_isa()) {
      const Array y =
          compute_with([](const std::vector<Value>& v) { return gelu(v[0]); }, {x}, options);
      std::pair<double, double> worst;
      for (int64_t i = 0; i < x.size(); ++i) {
        const double v = x.number(i);
        const double exact = v == -INFINITY ? 0 : v * std::erfc(-v / std::numbers::sqrt2) / 2;
        if (v < -0.1 && std::abs(y.number(i) - exact) <= 1e-7) continue;
        worst = std::max(worst, {error_in_ulps(y.number(i), exact), v});
      }
      INFO("at ", worst.second);
      CHECK(worst.first <= 3);
    }
  }

  TEST_CASE("conversions to 16-bit floats round to even, overflow to infinity and keep NaN") {
    const Array x = all_kinds_of_float();
    for (const DType dtype : {DType::f16, DType::bf16}) {
      Numbers expected = x.numbers();
      // The C++ library's arithmetic is the oracle: scale so that one unit is the last place.
      const int digits = dtype == DType::f16 ? 11 : 8;
      const int least = dtype == DType::f16 ? -14 : -126;
      const double limit = std::ldexp(1, dtype == DType::f16 ? 16 : 128);
      for (double& value : expected) {
        if (!std::isfinite(value)) continue;
        const double unit = std::ldexp(1, std::max(std::ilogb(value), least) - digits + 1);
        value = std::nearbyint(value / unit) * unit;
        if (std::abs(value) >= limit) value *= INFINITY;
      }
      for (const Isa isa : runnable_isas()) {
        const auto there_and_back = [&](const std::vector<Value>& v) {
          return cast(cast(v[0], dtype), DType::f32);
        };
        check_values(compute_with(there_and_back, {x}, {.isas = {isa}}), expected);
      }
    }
  }

  TEST_CASE("what was narrowed to f16 can still be told to be infinite or NaN") {
    const auto kind = [](const std::vector<Value>& v) {
      const Value masked =
          where(less(v[0], scalar_like(v[0], 0)), scalar_like(v[0], -INFINITY), v[0]);
      const Value half = cast(masked, DType::f16);
      const Value is_huge = less(scalar_like(half, 65504), abs(half));
      return cast(is_huge, DType::f32) + 2 * cast(isnan(half), DType::f32);
    };
    const Array x(f32({9}), {1, -1, 65519, 65520, INFINITY, NAN, 0, 1e-30, 1e30});
    for (const CompileOptions& options : every_isa())
      check_values(compute_with(kind, {x}, options), {0, 1, 0, 1, 1, 2, 0, 0, 1});
  }
}

}  // namespace
}  // namespace fusewright::test
