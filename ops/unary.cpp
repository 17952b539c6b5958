

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// `function` sees f16 and bf16 as f32, and its result is rounded back.
struct Unary {
  Takes takes;
  std::function<Expr(const Expr&)> function;

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, takes);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr y = function(widen(x(i)));
      return y.type().is_bool() ? y : cast(x.dtype(), y);
    });
  }
};

Op<Unary> unary(const char* name, const char* onnx, Takes takes, Expr (*function)(const Expr&),
                bool unstable = false) {
  DType dtype = takes == Takes::booleans ? DType::boolean : DType::f32;
  if (takes == Takes::integers) dtype = DType::i16;
  std::vector<Example> examples{{{{dtype, {3, "n"}}}}};
  if (takes == Takes::floats) examples.push_back({{f16({37})}});
  if (takes == Takes::numbers) examples.push_back({{i64({37})}});
  return Op<Unary>({.name = name, .onnx = onnx, .unstable = unstable, .examples = examples},
                   {takes, function});
}

Expr negate(const Expr& x) { return combine(Combiner::product, x, Halide::cast(x.type(), -1)); }

const auto negative_op = unary("negative", "Neg", Takes::numbers, negate);
const auto abs_op = unary("abs", "Abs", Takes::numbers,
                          [](const Expr& x) { return x.type().is_uint() ? x : Halide::abs(x); });
const auto sign_op = unary("sign", "Sign", Takes::numbers, [](const Expr& x) {
  return Halide::select(x > 0, number(x, 1), x < 0, negate(number(x, 1)), x);
});
const auto floor_op =
    unary("floor", "Floor", Takes::floats, [](const Expr& x) { return Halide::floor(x); });
const auto ceil_op =
    unary("ceil", "Ceil", Takes::floats, [](const Expr& x) { return Halide::ceil(x); });
const auto round_op =
    unary("round", "Round", Takes::floats, [](const Expr& x) { return Halide::round(x); });
const auto sqrt_op =
    unary("sqrt", "Sqrt", Takes::floats, [](const Expr& x) { return Halide::sqrt(x); });
const auto reciprocal_op =
    unary("reciprocal", "Reciprocal", Takes::floats, [](const Expr& x) { return 1 / x; });
const auto exp_op = unary("exp", "Exp", Takes::floats, math::exp);
const auto log_op = unary("log", "Log", Takes::floats, math::log, true);
const auto expm1_op = unary("expm1", "Expm1", Takes::floats, math::expm1);
const auto log1p_op = unary("log1p", "Log1p", Takes::floats, math::log1p);
const auto erf_op = unary("erf", "Erf", Takes::floats, math::erf);
const auto tanh_op = unary("tanh", "Tanh", Takes::floats, math::tanh);
const auto sigmoid_op = unary("sigmoid", "Sigmoid", Takes::floats, math::sigmoid);
const auto isnan_op = unary("isnan", "IsNaN", Takes::floats, [](const Expr& x) { return x != x; });
const auto not_op = unary("logical_not", "Not", Takes::booleans, [](const Expr& x) { return !x; });

const auto bitwise_not_op =
    unary("bitwise_not", "BitwiseNot", Takes::integers, [](const Expr& x) { return ~x; });

/// A CPU has vectorized forms of the commonest of these.
Op<Unary> from_library(const char* name, const char* onnx) {
  return Op<Unary>({.name = name, .onnx = onnx, .examples = {{{f32({"n"})}}}},
                   {Takes::floats, [name](const Expr& x) { return math::library(name, {x}); }});
}

const auto sin_op = from_library("sin", "Sin");
const auto cos_op = from_library("cos", "Cos");
const auto tan_op = from_library("tan", "Tan");
const auto asin_op = from_library("asin", "Asin");
const auto acos_op = from_library("acos", "Acos");
const auto atan_op = from_library("atan", "Atan");
const auto sinh_op = from_library("sinh", "Sinh");
const auto cosh_op = from_library("cosh", "Cosh");
const auto asinh_op = from_library("asinh", "Asinh");
const auto acosh_op = from_library("acosh", "Acosh");
const auto atanh_op = from_library("atanh", "Atanh");

}  // namespace

Value operator-(Value x) { return negative_op(x); }
Value abs(Value x) { return abs_op(x); }
Value sign(Value x) { return sign_op(x); }
Value floor(Value x) { return floor_op(x); }
Value ceil(Value x) { return ceil_op(x); }
Value round(Value x) { return round_op(x); }
Value expm1(Value x) { return expm1_op(x); }
Value log1p(Value x) { return log1p_op(x); }
Value sin(Value x) { return sin_op(x); }
Value cos(Value x) { return cos_op(x); }
Value bitwise_not(Value x) { return bitwise_not_op(x); }
Value sqrt(Value x) { return sqrt_op(x); }
Value reciprocal(Value x) { return reciprocal_op(x); }
Value exp(Value x) { return exp_op(x); }
Value log(Value x) { return log_op(x); }
Value erf(Value x) { return erf_op(x); }
Value tanh(Value x) { return tanh_op(x); }
Value sigmoid(Value x) { return sigmoid_op(x); }
Value isnan(Value x) { return isnan_op(x); }
Value logical_not(Value x) { return not_op(x); }

}  // namespace fusewright
