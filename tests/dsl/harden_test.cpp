// A user's algorithm is as safe as ours, even where it uses Halide's own functions.
#include <cmath>

#include <fusewright/dsl/op.h>

#include "support.h"

namespace fusewright::test {
namespace {

struct Pointwise {
  Expr (*function)(const Expr&) = nullptr;
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return compute("y", x.shape(), [&](const Index& i) { return function(x(i)); });
  }
};

Op<Pointwise> pointwise(const char* name, Expr (*function)(const Expr&)) {
  return Op<Pointwise>({.name = name}, {function});
}

const auto exp_op = pointwise("test_halide_exp", [](const Expr& x) { return Halide::exp(x); });
const auto log_op = pointwise("test_halide_log", [](const Expr& x) { return Halide::log(x); });
const auto erf_op =
    pointwise("test_halide_erf", [](const Expr& x) { return Halide::erf(x * 1.0F); });
const auto max_op = pointwise("test_halide_max", [](const Expr& x) { return Halide::max(x, 0); });
const auto grows_op = pointwise("test_grows", [](const Expr& x) { return x + 1 > x; });
const auto nan_op = pointwise("test_nan_after_mul_add", [](const Expr& x) {
  const Expr y = mul_add(x, x, x);
  return y != y;
});

/// Each form uses ids in another way, and none clamps them.
struct Pick {
  enum Form : uint8_t { read, guarded_read, write, bare_stage, wrong_type };
  Form form = read;

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& ids) const {
    const auto at = [&](const Index& i) { return Index{cast(DType::i32, ids(i))}; };
    if (form == read) return compute("y", ids.shape(), [&](const Index& i) { return x(at(i)); });
    if (form == guarded_read) {
      return compute("y", ids.shape(),
                     [&](const Index& i) { return Halide::select(ids(i) < 0, 0, x(at(i))); });
    }
    if (form == write) {
      const Tensor zeros = compute("zeros", ids.shape(), [](const Index&) { return Expr(0.0F); });
      return scatter("y", x, zeros, {at});
    }
    Halide::Func y = stage("y");
    y(axis_var(0)) = x(form == bare_stage ? at(axis_vars(1)) : axis_vars(1));
    return {y, form == wrong_type ? f16(x.shape()) : f32(ids.shape())};
  }
};

const Op<Pick> read_op({.name = "test_unclamped_read"}, {Pick::read});
const Op<Pick> guarded_op({.name = "test_guarded_read"}, {Pick::guarded_read});
const Op<Pick> write_op({.name = "test_unclamped_write"}, {Pick::write});
const Op<Pick> bare_op({.name = "test_unclamped_stage"}, {Pick::bare_stage});
const Op<Pick> mistyped_op({.name = "test_mistyped_stage"}, {Pick::wrong_type});

Array apply(const char* op, const std::vector<Array>& inputs, const CompileOptions& options = {}) {
  return compute_with([&](const std::vector<Value>& x) { return call(op, x); }, inputs, options);
}

TEST_SUITE("dsl") {
  TEST_CASE("Halide's functions are right at infinity and NaN") {
    const Array x(f32({4}), {-INFINITY, INFINITY, NAN, 1});
    const Tolerance close{1e-6, 0};
    check_values(apply("test_halide_exp", {x}), {0, INFINITY, NAN, std::exp(1.0)}, close);
    check_values(apply("test_halide_log", {x}), {NAN, INFINITY, NAN, 0});
    check_values(apply("test_halide_erf", {x}), {-1, 1, NAN, std::erf(1.0)}, close);
    check_values(apply("test_halide_max", {x}), {0, INFINITY, NAN, 1});
    check_values(apply("test_nan_after_mul_add", {x}), {1, 0, 1, 0});
  }

  TEST_CASE("signed arithmetic on data wraps round") {
    check_values(apply("test_grows", {Array(i32({2}), {5, INT32_MAX})}), {1, 0});
  }

  TEST_CASE("an index that comes from data is checked") {
    const Array x(f32({3}), {5, 6, 7});
    const auto ids = [](double first) { return Array(i64({2}), {first, 2}); };
    for (const CompileOptions& options : {CompileOptions{}, {.gpu = parse_gpu("gpu-emulator")}}) {
      check_values(apply("test_unclamped_read", {x, ids(0)}, options), {5, 7});
      check_values(apply("test_guarded_read", {x, ids(-9)}, options), {0, 7});
      check_values(apply("test_unclamped_write", {x, ids(0)}, options), {0, 6, 0});
      for (const char* op : {"test_unclamped_read", "test_guarded_read", "test_unclamped_write"}) {
        for (const double bad : {3.0, 0x1p32}) {
          CHECK_CONTAINS(error_of([&] { apply(op, {x, ids(bad)}, options); }),
                         fmt::format("index {} at position [0]", static_cast<int64_t>(bad)));
        }
      }
    }
    CHECK_CONTAINS(error_of([&] { apply("test_unclamped_stage", {x, ids(0)}); }),
                   "comes from data and may be out of range");
  }

  TEST_CASE("a Tensor must have the type of its Func") {
    CHECK_CONTAINS(
        error_of([] { apply("test_mistyped_stage", {Array(f32({3})), Array(i64({3}))}); }),
        "holds f32 in 1 axes, but its Tensor says f16[3]");
  }
}

}  // namespace
}  // namespace fusewright::test
