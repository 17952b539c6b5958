// Algorithms against values worked out by hand. The reference cannot check these: it shares them.
#include <cmath>

#include "support.h"

namespace fusewright::test {
namespace {

using Values = const std::vector<Value>&;
constexpr double inf = INFINITY;
constexpr double nan = NAN;
constexpr Tolerance close{1e-6, 1e-7};

TEST_SUITE("ops") {
  TEST_CASE("NaN and infinity pass through") {
    const Array x(f32({4}), {nan, -inf, inf, -2});
    check_values(compute_with([](Values v) { return relu(v[0]); }, {x}), {nan, 0, inf, 0});
    check_values(compute_with([](Values v) { return v[0] * 0; }, {x}), {nan, nan, nan, 0});
    check_values(compute_with([](Values v) { return v[0] - v[0]; }, {x}), {nan, nan, nan, 0});
    check_values(compute_with([](Values v) { return gelu(v[0]); }, {x}), {nan, 0, inf, -0.04550026},
                 {1e-5});
    check_values(compute_with([](Values v) { return gelu_tanh(v[0]); }, {x}),
                 {nan, 0, inf, -0.04540231}, {1e-5});
    check_values(compute_with([](Values v) { return maximum(v[0], v[0] * 0.5); }, {x}),
                 {nan, -inf, inf, -1});
    check_values(compute_with([](Values v) { return isnan(v[0]); }, {Array(f16({2}), {nan, inf})}),
                 {1, 0});
  }

  TEST_CASE("an epilogue sees the NaN that a product makes") {
    const Array a(f32({1, 2}), {inf, 1});
    const Array b(f32({2, 3}), {0, 1, -1, 1, 1, 1});
    check_values(compute_with([](Values v) { return relu(matmul(v[0], v[1])); }, {a, b}),
                 {nan, inf, 0});
    check_values(compute_with([](Values v) { return isnan(matmul(v[0], v[1])); }, {a, b}),
                 {1, 0, 0});
    check_values(compute_with([](Values v) { return sigmoid(matmul(v[0], v[1])); }, {a, b}),
                 {nan, 1, 0});
  }

  TEST_CASE("a maximum finds NaN at any position") {
    Array x(f32({70, 70}));
    for (int64_t i = 0; i < 70; ++i) x.set_number(i * 71, nan);
    for (const int axis : {0, 1}) {
      check_values(compute_with([&](Values v) { return amax(v[0], {axis}); }, {x}),
                   Numbers(70, nan));
    }
  }

  TEST_CASE("integers truncate and wrap") {
    const Array a(i32({5}), {-7, 7, -7, INT32_MIN, 5});
    const Array b(i32({5}), {2, -2, -2, -1, 0});
    check_values(compute_with([](Values v) { return v[0] / v[1]; }, {a, b}),
                 {-3, -3, 3, INT32_MIN, 0});
    check_values(compute_with([](Values v) { return less(v[0], v[0] - 1); }, {a}), {0, 0, 0, 1, 0});
    check_values(compute_with([](Values v) { return mean(v[0]); }, {Array(i32({2}), {-3, -4})}),
                 {-3});
    check_values(
        compute_with([](Values v) { return mean(v[0]); }, {Array(i32({4}), Numbers(4, 0x1p30))}),
        {0x1p30});
    Array big(i64({1}));
    big.set_integer(0, INT64_MAX - 1);
    CHECK(compute_with([](Values v) { return relu(v[0]); }, {big}).integer(0) == INT64_MAX - 1);
  }

  TEST_CASE("every element type goes through arithmetic, a lookup and a concat") {
    for (const DTypeInfo& info : all_dtypes) {
      INFO(std::string(info.name));
      const auto build = [](Values v) {
        const Value both = v[0].dtype() == DType::boolean ? logical_or(v[0], v[0]) : v[0] * v[0];
        return concat({gather(both, v[1]), v[0]}, 0);
      };
      check_values(
          compute_with(build, {Array({info.dtype, {3}}, {0, 1, 3}), Array(i8({2}), {-1, 0})}),
          {9, 0, 0, 1, 3});
    }
  }

  TEST_CASE("half-precision sums accumulate in f32") {
    const Array ones(f16({1, 4096}), Numbers(4096, 1));
    check_values(compute_with([](Values v) { return sum(v[0]); }, {ones}), {4096});
    check_values(compute_with([](Values v) { return matmul(v[0], transpose(v[0])); }, {ones}),
                 {4096});
  }

  TEST_CASE("softmax and the norms") {
    const Array x(f32({2, 2}), {1000, 1001, -inf, 3});
    check_values(compute_with([](Values v) { return softmax(v[0]); }, {x}),
                 {0.26894142, 0.73105858, 0, 1}, close);
    const std::vector<Array> rows{{f32({1, 2}), {1, 7}}, {f32({2}), {2, 10}}};
    check_values(compute_with([](Values v) { return rms_norm(v[0], v[1], -1, 0); }, rows),
                 {0.4, 14}, close);
    check_values(compute_with([](Values v) { return layer_norm(v[0], v[1], v[1], -1, 0); }, rows),
                 {0, 20}, close);
  }

  TEST_CASE("a masked product zeroes the rows that the mask leaves out") {
    const Array a(f32({5, 1}), {1, nan, nan, 4, 5});
    const Array b(f32({1, 2}), {1, 10});
    const auto build = [](Values v) { return masked_matmul(v[0], v[1], v[2], 2, 4) + 0.5; };
    const auto with_mask = [&](double word) {
      return compute_with(build, {a, b, Array(i32({1}), {word})});
    };
    check_values(with_mask(0b1111'0'1001), {1.5, 10.5, 0.5, 0.5, 0.5, 0.5, 4.5, 40.5, 0.5, 0.5});
    CHECK_CONTAINS(error_of([&] { with_mask(0b0'1011); }),
                   R"(mask "x2" has 3 active rows in block [0], but the pattern is 2:4)");
    CHECK_CONTAINS(error_of([&] { with_mask(0b1'0001); }), "has 1 active rows in block [0]");
  }

  TEST_CASE("an id out of range is reported as it was given, with its table and position") {
    const Array table(f32({3, 1}), {10, 11, 12});
    const auto lookup = [&](const Numbers& ids, BadIds policy) {
      return compute_with([&](Values v) { return gather(v[0], v[1], 0, policy); },
                          {table, Array(i64({2, 2}), ids)});
    };
    check_values(lookup({-3, 2, -1, 0}, BadIds::error), {10, 12, 12, 10});
    check_values(lookup({-4, 3, 0x1p32, 1}, BadIds::zeros), {0, 0, 0, 11});
    CHECK_CONTAINS(
        error_of([&] { lookup({0, 0, 0x1p32, -4}, BadIds::error); }),
        R"(id 4294967296 at position [1, 0] of "x1" is out of range for table "x0", which has 3 rows)");
  }
}

}  // namespace
}  // namespace fusewright::test
