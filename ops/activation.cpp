// Every function here passes NaN on, and has its limit at an infinity.
#include <array>
#include <numbers>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

using Halide::select;

struct Relu {
  [[nodiscard]] Value lower(Value x) const { return maximum(x, scalar_like(x, 0)); }
};

const Op<Relu> relu_op{
    {.name = "relu", .onnx = "Relu", .examples = {{{f32({3, "n"})}}, {{i64({37})}}}}};

/// A function of x and of up to two attributes, computed in at least f32.
struct Activation {
  using Function = Expr (*)(const Expr& x, const Expr& a, const Expr& b);
  struct Parameter {
    const char* name = nullptr;
    double value = 0;
  };
  Function function;
  std::array<Parameter, 2> parameters;

  void attributes(Attributes& a) {
    for (auto& [name, value] : parameters) {
      if (name != nullptr) a.number(name, value);
    }
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::floats);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr wide = widen(x(i));
      return cast(x.dtype(), function(wide, number(wide, parameters[0].value),
                                      number(wide, parameters[1].value)));
    });
  }
};

Op<Activation> activation(const char* name, const char* onnx,
                          std::array<Activation::Parameter, 2> parameters,
                          Activation::Function function) {
  return Op<Activation>({.name = name, .onnx = onnx, .examples = {{{f32({"n"})}}}},
                        {function, parameters});
}

/// x times a factor that tends to 0 faster than x grows: the limit at -inf is 0, not NaN.
Expr gate(const Expr& x, const Expr& factor) { return select(factor == 0, 0, x * factor); }

Expr unit_ramp(const Expr& x) { return minimum(maximum(x, number(x, 0)), number(x, 1)); }

Expr softplus(const Expr& x) {
  return maximum(x, number(x, 0)) + math::log1p(math::exp(Halide::abs(x) * -1));
}

/// The hyperbolic tangent of the softplus. Beyond the bound it is 1.
Expr mish_factor(const Expr& x) {
  const Expr e = math::exp(minimum(x, number(x, 20)));
  const Expr square_less_one = e * (e + 2);
  return square_less_one / (square_less_one + 2);
}

using X = const Expr&;

// clang-format off
const auto gelu_op = activation("gelu", "", {}, [](X x, X, X) { return math::gelu(x); });
// (1 + tanh u) / 2 is sigmoid(2 u), which does not cancel in the lower tail.
const auto gelu_tanh_op = activation("gelu_tanh", "", {}, [](X x, X, X) {
  const double scale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return gate(x, math::sigmoid(x * number(x, scale) * (1 + x * x * number(x, 0.044715))));
});
const auto swish_op = activation("swish", "Swish", {{{"alpha", 1}}},
    [](X x, X alpha, X) { return gate(x, math::sigmoid(alpha * x)); });
const auto mish_op = activation("mish", "Mish", {},
    [](X x, X, X) { return gate(x, mish_factor(x)); });
const auto softplus_op = activation("softplus", "Softplus", {},
    [](X x, X, X) { return softplus(x); });
const auto softsign_op = activation("softsign", "Softsign", {}, [](X x, X, X) {
  const Expr finite = minimum(maximum(x, number(x, -1e30)), number(x, 1e30));
  return finite / (1 + Halide::abs(finite));
});
const auto leaky_relu_op = activation("leaky_relu", "LeakyRelu", {{{"alpha", 0.01F}}},
    [](X x, X alpha, X) { return select(x < 0, alpha * x, x); });
const auto thresholded_relu_op = activation("thresholded_relu", "ThresholdedRelu", {{{"alpha", 1}}},
    [](X x, X alpha, X) { return select(x <= alpha, 0, x); });
const auto elu_op = activation("elu", "Elu", {{{"alpha", 1}}},
    [](X x, X alpha, X) { return select(x < 0, alpha * math::expm1(x), x); });
const auto celu_op = activation("celu", "Celu", {{{"alpha", 1}}},
    [](X x, X alpha, X) { return select(x < 0, alpha * math::expm1(x / alpha), x); });
const auto selu_op = activation("selu", "Selu", {{{"alpha", 1.67326324F}, {"gamma", 1.05070099F}}},
    [](X x, X alpha, X gamma) { return gamma * select(x < 0, alpha * math::expm1(x), x); });
const auto hard_sigmoid_op = activation("hard_sigmoid", "HardSigmoid", {{{"alpha", 0.2F}, {"beta", 0.5}}},
    [](X x, X alpha, X beta) { return unit_ramp(alpha * x + beta); });
const auto hard_swish_op = activation("hard_swish", "HardSwish", {},
    [](X x, X, X) { return gate(x, unit_ramp(x * number(x, 1.0 / 6) + number(x, 0.5))); });
const auto shrink_op = activation("shrink", "Shrink", {{{"lambd", 0.5}, {"bias", 0}}},
    [](X x, X lambda, X bias) { return select(Halide::abs(x) <= lambda, 0, x < 0, x + bias, x - bias); });
// clang-format on

}  // namespace

Value relu(Value x) { return relu_op(x); }
Value gelu(Value x) { return gelu_op(x); }
Value gelu_tanh(Value x) { return gelu_tanh_op(x); }

}  // namespace fusewright
