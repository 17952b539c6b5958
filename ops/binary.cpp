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

Op<Binary> binary(const char* name, const char* onnx, Takes takes, Function function,
                  bool unstable = false) {
  DType dtype = takes == Takes::booleans ? DType::boolean : DType::f32;
  if (takes == Takes::integers) dtype = DType::i16;
  std::vector<Example> examples{{{{dtype, {3, "n"}}, {dtype, {"n"}}}}};
  if (takes == Takes::numbers) examples.push_back({{i32({5, 1}), i32({19})}});
  return Op<Binary>({.name = name, .onnx = onnx, .unstable = unstable, .examples = examples},
                    {name, takes, function});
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

// Halide's remainder of integers is never negative.
Expr truncated_remainder(const Expr& a, const Expr& b) {
  if (a.type().is_float()) return math::library("fmod", {a, b});
  const Expr r = a % b;
  return a.type().is_uint() ? r : Halide::select(r == 0 || a >= 0, r, b < 0, r + b, r - b);
}

Expr floored_remainder(const Expr& a, const Expr& b) {
  if (a.type().is_uint()) return a % b;
  if (a.type().is_int()) return Halide::select(b < 0 && a % b != 0, a % b + b, a % b);
  const Expr r = truncated_remainder(a, b);
  return Halide::select(r == 0, math::library("copysign", {r, b}), (r < 0) != (b < 0), r + b, r);
}

Expr power(const Expr& x, const Expr& y) {
  if (x.type().is_float()) return math::library("pow", {x, y});
  // By squaring. Past 64, only the parity of an exponent can matter to a result that fits.
  const Expr n = Halide::select(y < 0 || y > 64, 64 + y % 2, y);
  Expr result = number(x, 1);
  Expr square = x;
  for (int bit = 1; bit <= 64; bit *= 2) {
    result = Halide::select(n / bit % 2 == 1, combine(Combiner::product, result, square), result);
    square = combine(Combiner::product, square, square);
  }
  return x.type().is_uint() ? result : Halide::select(y < 0 && x != 1 && x != -1, 0, result);
}

Expr shift(const Expr& x, const Expr& count, bool left) {
  const Halide::Type bits = x.type().with_code(halide_type_uint);
  const Expr n = Halide::cast(bits, count);
  const Expr most = Halide::min(n, bits.bits() - 1);
  if (!left && x.type().is_int()) return x >> most;
  const Expr shifted = left ? Halide::cast(bits, x) << most : x >> most;
  return Halide::select(n == most, shifted, 0);
}

// clang-format off
const auto add_op = binary("add", "Add", Takes::numbers,
    [](const Expr& a, const Expr& b) { return combine(Combiner::sum, a, b); });
const auto multiply_op = binary("multiply", "Mul", Takes::numbers,
    [](const Expr& a, const Expr& b) { return combine(Combiner::product, a, b); });
const auto subtract_op = binary("subtract", "Sub", Takes::numbers, subtract);
const auto divide_op = binary("divide", "Div", Takes::numbers, divide, true);
const auto maximum_op = binary("maximum", "", Takes::numbers, maximum);
const auto minimum_op = binary("minimum", "", Takes::numbers, minimum);
const auto remainder_op = binary("remainder", "", Takes::numbers, floored_remainder);
const auto fmod_op = binary("fmod", "", Takes::numbers, truncated_remainder);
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
const auto xor_op = binary("logical_xor", "Xor", Takes::booleans,
    [](const Expr& a, const Expr& b) { return a != b; });
const auto bitwise_and_op = binary("bitwise_and", "BitwiseAnd", Takes::integers,
    [](const Expr& a, const Expr& b) { return a & b; });
const auto bitwise_or_op = binary("bitwise_or", "BitwiseOr", Takes::integers,
    [](const Expr& a, const Expr& b) { return a | b; });
const auto bitwise_xor_op = binary("bitwise_xor", "BitwiseXor", Takes::integers,
    [](const Expr& a, const Expr& b) { return a ^ b; });
const auto left_shift_op = binary("left_shift", "", Takes::integers,
    [](const Expr& a, const Expr& b) { return shift(a, b, true); });
const auto right_shift_op = binary("right_shift", "", Takes::integers,
    [](const Expr& a, const Expr& b) { return shift(a, b, false); });
const auto pow_op = binary("pow", "", Takes::numbers, power);
// clang-format on

/// A small, fixed exponent needs no call of the C library.
struct FixedPower {
  static constexpr int64_t most = 8;
  int64_t exponent = 2;
  void attributes(Attributes& a) { a.integer("exponent", exponent); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::numbers);
    require(exponent >= 1 && exponent <= most, "the exponent must lie in [1, {}]", most);
    return compute("y", x.shape(), [&](const Index& i) {
      Expr y = widen(x(i));
      for (int n = 1; n < exponent; ++n) y = combine(Combiner::product, y, widen(x(i)));
      return cast(x.dtype(), y);
    });
  }
};

const Op<FixedPower> fixed_power_op{
    {.name = "fixed_power", .examples = {{{f16({"n"})}, {{"exponent", 3}}}}}};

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
                          .operands = {"condition", "input", "other"},
                          .examples = {{{boolean({"n"}), f32({3, "n"}), f32({})}},
                                       {{boolean({37}), bf16({37}), bf16({37})}}}}};

}  // namespace

Value operator+(Value a, Value b) { return add_op(a, b); }
Value operator-(Value a, Value b) { return subtract_op(a, b); }
Value operator*(Value a, Value b) { return multiply_op(a, b); }
Value operator/(Value a, Value b) { return divide_op(a, b); }
Value maximum(Value a, Value b) { return maximum_op(a, b); }
Value minimum(Value a, Value b) { return minimum_op(a, b); }
Value remainder(Value a, Value b) { return remainder_op(a, b); }
Value fmod(Value a, Value b) { return fmod_op(a, b); }
Value logical_xor(Value a, Value b) { return xor_op(a, b); }
Value bitwise_and(Value a, Value b) { return bitwise_and_op(a, b); }
Value bitwise_or(Value a, Value b) { return bitwise_or_op(a, b); }
Value bitwise_xor(Value a, Value b) { return bitwise_xor_op(a, b); }
Value left_shift(Value x, Value count) { return left_shift_op(x, count); }
Value right_shift(Value x, Value count) { return right_shift_op(x, count); }
Value equal(Value a, Value b) { return equal_op(a, b); }
Value less(Value a, Value b) { return less_op(a, b); }
Value less_equal(Value a, Value b) { return less_equal_op(a, b); }
Value greater(Value a, Value b) { return greater_op(a, b); }
Value greater_equal(Value a, Value b) { return greater_equal_op(a, b); }
Value logical_and(Value a, Value b) { return and_op(a, b); }
Value logical_or(Value a, Value b) { return or_op(a, b); }
Value where(Value condition, Value a, Value b) { return where_op(condition, a, b); }

Value pow(Value x, Value y) {
  const std::optional<Array>& fixed = y.node().constant;
  if (fixed && fixed->size() == 1 && y.rank() <= x.rank() && y.dtype() == x.dtype()) {
    for (int64_t n = 1; n <= FixedPower::most; ++n) {
      if (fixed->number(0) == static_cast<double>(n)) return fixed_power_op({n}, x);
    }
  }
  return pow_op(x, y);
}

}  // namespace fusewright
