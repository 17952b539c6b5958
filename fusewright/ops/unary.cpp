#include <numbers>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// `function` sees f16 and bf16 as f32, and its result is rounded back.
struct Unary {
  Takes takes;
  Expr (*function)(const Expr&);

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, takes);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr y = function(widen(x(i)));
      return y.type().is_bool() ? y : cast(x.dtype(), y);
    });
  }
};

Op<Unary> unary(const char* name, const char* onnx, Takes takes, Expr (*function)(const Expr&)) {
  std::vector<Example> examples{{{takes == Takes::booleans ? boolean({"n"}) : f32({3, "n"})}}};
  if (takes == Takes::floats) examples.push_back({{f16({37})}});
  if (takes == Takes::numbers) examples.push_back({{i64({37})}});
  return Op<Unary>({.name = name, .onnx = onnx, .examples = examples}, {takes, function});
}

Expr number(const Expr& like, double value) { return Halide::cast(like.type(), Expr(value)); }
Expr negate(const Expr& x) { return combine(Combiner::product, x, Halide::cast(x.type(), -1)); }

const auto negative_op = unary("negative", "Neg", Takes::numbers, negate);
const auto abs_op = unary("abs", "Abs", Takes::numbers,
                          [](const Expr& x) { return x.type().is_uint() ? x : Halide::abs(x); });
const auto relu_op = unary("relu", "Relu", Takes::numbers,
                           [](const Expr& x) { return Halide::select(x < 0, 0, x); });
const auto sqrt_op =
    unary("sqrt", "Sqrt", Takes::floats, [](const Expr& x) { return Halide::sqrt(x); });
const auto reciprocal_op =
    unary("reciprocal", "Reciprocal", Takes::floats, [](const Expr& x) { return 1 / x; });
const auto exp_op = unary("exp", "Exp", Takes::floats, math::exp);
const auto log_op = unary("log", "Log", Takes::floats, math::log);
const auto erf_op = unary("erf", "Erf", Takes::floats, math::erf);
const auto tanh_op = unary("tanh", "Tanh", Takes::floats, math::tanh);
const auto sigmoid_op = unary("sigmoid", "Sigmoid", Takes::floats, math::sigmoid);
const auto isnan_op = unary("isnan", "IsNaN", Takes::floats, [](const Expr& x) { return x != x; });
const auto not_op = unary("logical_not", "Not", Takes::booleans, [](const Expr& x) { return !x; });

/// x times a probability, which tends to 0 faster than x grows: the limit at -inf is 0, not NaN.
Expr gate(const Expr& x, const Expr& probability) {
  return Halide::select(probability == 0, 0, x * probability);
}

const auto gelu_op = unary("gelu", "", Takes::floats, [](const Expr& x) {
  return gate(x, (1 + math::erf(x * number(x, 1 / std::numbers::sqrt2))) * number(x, 0.5));
});

// (1 + tanh u) / 2 is sigmoid(2 u), which does not cancel in the lower tail.
const auto gelu_tanh_op = unary("gelu_tanh", "", Takes::floats, [](const Expr& x) {
  const double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gate(x, math::sigmoid(x * number(x, scale) * (1 + x * x * number(x, 0.044715))));
});

struct Cast {
  DType to = DType::f32;
  void attributes(Attributes& a) { a.dtype("to", to); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return compute("y", x.shape(), [&](const Index& i) { return cast(to, x(i)); });
  }

  [[nodiscard]] std::optional<Value> lower(Value x) const {
    return x.dtype() == to ? std::optional(x) : std::nullopt;
  }
};

const Op<Cast> cast_op{{.name = "cast",
                        .examples = {{{f32({"n"})}, {{"to", "f16"}}},
                                     {{f16({37})}, {{"to", "bf16"}}},
                                     {{i8({37})}, {{"to", "f64"}}},
                                     {{f32({37})}, {{"to", "bool"}}},
                                     {{boolean({37})}, {{"to", "u16"}}}}}};

}  // namespace

Value operator-(Value x) { return negative_op(x); }
Value abs(Value x) { return abs_op(x); }
Value relu(Value x) { return relu_op(x); }
Value sqrt(Value x) { return sqrt_op(x); }
Value reciprocal(Value x) { return reciprocal_op(x); }
Value exp(Value x) { return exp_op(x); }
Value log(Value x) { return log_op(x); }
Value erf(Value x) { return erf_op(x); }
Value tanh(Value x) { return tanh_op(x); }
Value sigmoid(Value x) { return sigmoid_op(x); }
Value isnan(Value x) { return isnan_op(x); }
Value logical_not(Value x) { return not_op(x); }
Value gelu(Value x) { return gelu_op(x); }
Value gelu_tanh(Value x) { return gelu_tanh_op(x); }
Value cast(Value x, DType dtype) { return cast_op({dtype}, x); }

}  // namespace fusewright
