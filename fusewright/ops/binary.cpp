#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

using Function = Expr (*)(const Expr&, const Expr&);

/// `function` sees f16 and bf16 as f32, and its result is rounded back.
struct Binary {
  const char* name;
  Takes takes;
  Function function;

  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    require_dtypes({a, b}, takes);
    return map_elements({a, b}, [&](const std::vector<Expr>& x) {
      const Expr y = function(widen(x[0]), widen(x[1]));
      return y.type().is_bool() ? y : cast(a.dtype(), y);
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value a, Value b) const {
    return with_explicit_broadcasts(name, {a, b});
  }
};

Op<Binary> binary(const char* name, const char* onnx, Takes takes, Function function) {
  const DType dtype = takes == Takes::booleans ? DType::boolean : DType::f32;
  std::vector<Example> examples{{{{dtype, {3, "n"}}, {dtype, {"n"}}}}};
  if (takes == Takes::numbers) examples.push_back({{i32({5, 1}), i32({19})}});
  return Op<Binary>({.name = name, .onnx = onnx, .examples = examples}, {name, takes, function});
}

Expr subtract(const Expr& a, const Expr& b) {
  if (!a.type().is_int()) return a - b;
  const Halide::Type wrapping = a.type().with_code(halide_type_uint);
  return Halide::cast(wrapping, a) - Halide::cast(wrapping, b);
}

// Halide's integer division rounds down. Dividing magnitudes truncates, and cannot trap.
Expr divide(const Expr& a, const Expr& b) {
  if (!a.type().is_int()) return a / b;
  const Expr magnitude = Halide::abs(a) / Halide::abs(b);
  return Halide::select((a < 0) != (b < 0), 0 - magnitude, magnitude);
}

// clang-format off
const auto add_op = binary("add", "Add", Takes::numbers,
    [](const Expr& a, const Expr& b) { return combine(Combiner::sum, a, b); });
const auto multiply_op = binary("multiply", "Mul", Takes::numbers,
    [](const Expr& a, const Expr& b) { return combine(Combiner::product, a, b); });
const auto subtract_op = binary("subtract", "Sub", Takes::numbers, subtract);
const auto divide_op = binary("divide", "Div", Takes::numbers, divide);
const auto maximum_op = binary("maximum", "", Takes::numbers, maximum);
const auto minimum_op = binary("minimum", "", Takes::numbers, minimum);
const auto pow_op = binary("pow", "", Takes::floats, math::pow);
const auto equal_op = binary("equal", "Equal", Takes::anything,
    [](const Expr& a, const Expr& b) { return a == b; });
const auto less_op = binary("less", "Less", Takes::numbers,
    [](const Expr& a, const Expr& b) { return a < b; });
const auto less_equal_op = binary("less_equal", "LessOrEqual", Takes::numbers,
    [](const Expr& a, const Expr& b) { return a <= b; });
const auto greater_op = binary("greater", "Greater", Takes::numbers,
    [](const Expr& a, const Expr& b) { return a > b; });
const auto greater_equal_op = binary("greater_equal", "GreaterOrEqual", Takes::numbers,
    [](const Expr& a, const Expr& b) { return a >= b; });
const auto and_op = binary("logical_and", "And", Takes::booleans,
    [](const Expr& a, const Expr& b) { return a && b; });
const auto or_op = binary("logical_or", "Or", Takes::booleans,
    [](const Expr& a, const Expr& b) { return a || b; });
// clang-format on

struct Where {
  [[nodiscard]] Tensor algorithm(const Tensor& condition, const Tensor& a, const Tensor& b) const {
    require(condition.dtype() == DType::boolean, "the condition is {} but must be bool",
            condition.dtype());
    require_dtypes({a, b}, Takes::anything);
    return map_elements({condition, a, b}, [](const std::vector<Expr>& x) {
      return Halide::select(x[0], x[1], x[2]);
    });
  }

  [[nodiscard]] std::optional<Value> lower(Value condition, Value a, Value b) const {
    return with_explicit_broadcasts("where", {condition, a, b});
  }
};

const Op<Where> where_op{{.name = "where",
                          .onnx = "Where",
                          .examples = {{{boolean({"n"}), f32({3, "n"}), f32({})}},
                                       {{boolean({37}), bf16({37}), bf16({37})}}}}};

}  // namespace

Value operator+(Value a, Value b) { return add_op(a, b); }
Value operator-(Value a, Value b) { return subtract_op(a, b); }
Value operator*(Value a, Value b) { return multiply_op(a, b); }
Value operator/(Value a, Value b) { return divide_op(a, b); }
Value maximum(Value a, Value b) { return maximum_op(a, b); }
Value minimum(Value a, Value b) { return minimum_op(a, b); }
Value pow(Value x, Value y) { return pow_op(x, y); }
Value equal(Value a, Value b) { return equal_op(a, b); }
Value less(Value a, Value b) { return less_op(a, b); }
Value less_equal(Value a, Value b) { return less_equal_op(a, b); }
Value greater(Value a, Value b) { return greater_op(a, b); }
Value greater_equal(Value a, Value b) { return greater_equal_op(a, b); }
Value logical_and(Value a, Value b) { return and_op(a, b); }
Value logical_or(Value a, Value b) { return or_op(a, b); }
Value where(Value condition, Value a, Value b) { return where_op(condition, a, b); }

}  // namespace fusewright
