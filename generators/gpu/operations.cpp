#include <fusewright/generators/gpu/operations.h>

#include <array>
#include <cmath>
#include <map>
#include <set>
#include <sstream>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/math.h>
#include <fusewright/generators/gpu/values.h>
#include <fusewright/schedules/lowering/launches.h>

namespace fusewright::gpu {
namespace {

using namespace Halide::Internal;
using Halide::Type;

bool is_half(const Type& type) { return type.is_float() && type.bits() == 16; }
const char* half_name(const Type& type) { return type.is_bfloat() ? "bf16" : "f16"; }

[[noreturn]] void refuse(const Expr& value) {
  std::ostringstream text;
  if (const auto* call = value.as<Call>()) {
    text << call->name;
  } else {
    text << value;
  }
  fail("{:?} cannot be computed on a GPU", text.str().substr(0, 200));
}

/// The name in device/math.h of a function that Halide calls NAME_f32 or the C library NAMEf.
std::string elementary_function(std::string name) {
  static const std::set<std::string> known{"exp",  "expm1", "log",     "log1p", "pow",   "sin",
                                           "cos",  "tan",   "asin",    "acos",  "atan",  "atan2",
                                           "sinh", "cosh",  "tanh",    "asinh", "acosh", "atanh",
                                           "erf",  "fmod",  "copysign"};
  if (!known.contains(name) && name.ends_with('f')) name.pop_back();
  return known.contains(name) ? "fw_" + name : "";
}

/// Works on operands whose 16-bit floats have been widened.
class Operation {
 public:
  Operation(const Expr& value, const std::function<std::string(const Expr&)>& operand)
      : value_(value), name_(type_name(value.type())), operand_(operand) {}

  std::string text() {
    if (const auto* bits = value_.as<Reinterpret>()) {
      if (bits->type.lanes() != bits->value.type().lanes()) refuse(value_);
      return fmt::format("fw_bits<{}>({})", name_, operand_(bits->value));
    }
    if (const auto* choice = value_.as<Select>()) {
      const std::string condition = operand_(choice->condition);
      const std::string then = operand_(choice->true_value);
      return fmt::format("{} ? {} : {}", condition, then, operand_(choice->false_value));
    }
    if (!is_half(value_.type())) return arithmetic();
    name_ = "f32";
    return fmt::format("fw_narrow_{}({})", half_name(value_.type()), arithmetic());
  }

 private:
  std::string number(const Expr& value) {
    const std::string name = operand_(value);
    return is_half(value.type()) ? fmt::format("fw_widen_{}({})", half_name(value.type()), name)
                                 : name;
  }

  /// `form` with the operands in it, which are printed in order.
  std::string fill(const std::string& form, const std::vector<Expr>& operands) {
    std::array<std::string, 3> names;
    for (size_t i = 0; i < operands.size(); ++i) names.at(i) = number(operands[i]);
    return fmt::format(fmt::runtime(form), names[0], names[1], names[2], fmt::arg("T", name_));
  }

  template <typename Node>
  bool binary(const std::string& form) {
    const Node* node = value_.as<Node>();
    if (node != nullptr) result_ = fill(form, {node->a, node->b});
    return node != nullptr;
  }

  std::string arithmetic() {
    if (const auto* cast = value_.as<Cast>()) {
      const Type to = cast->type;
      const bool truncates = cast->value.type().is_float() && to.is_int_or_uint() && !to.is_bool();
      return fill(truncates ? "fw_truncate<{T}>({0})" : "{T}({0})", {cast->value});
    }
    if (const auto* negation = value_.as<Not>()) return fill("!{0}", {negation->a});
    if (const auto* call = value_.as<Call>()) return fill(form_of(*call), call->args);

    // C++ would do narrow arithmetic in int, where a product can overflow.
    const Type type = value_.type();
    const bool narrow = !type.is_float() && type.bits() < 32;
    const auto infix = [&](const char* sign) {
      return fmt::format(
          fmt::runtime(narrow ? "{{T}}(u32({{0}}) {} u32({{1}}))" : "{{0}} {} {{1}}"), sign);
    };
    const bool known =
        binary<Add>(infix("+")) || binary<Sub>(infix("-")) || binary<Mul>(infix("*")) ||
        binary<Div>(type.is_float() ? "{0} / {1}" : "fw_divide({0}, {1})") ||
        binary<Mod>(type.is_float() ? "{0} - {1} * fw_floor({0} / {1})" : "fw_modulo({0}, {1})") ||
        binary<Min>("{0} < {1} ? {0} : {1}") || binary<Max>("{0} > {1} ? {0} : {1}") ||
        binary<EQ>("{0} == {1}") || binary<NE>("{0} != {1}") || binary<LT>("{0} < {1}") ||
        binary<LE>("{0} <= {1}") || binary<GT>("{0} > {1}") || binary<GE>("{0} >= {1}") ||
        binary<And>("{0} && {1}") || binary<Or>("{0} || {1}");
    if (!known) refuse(value_);
    return result_;
  }

  [[nodiscard]] std::string form_of(const Call& call) const {
    static const std::map<std::string, std::string> forms{
        {"bitwise_and", "{T}({0} & {1})"},
        {"bitwise_or", "{T}({0} | {1})"},
        {"bitwise_xor", "{T}({0} ^ {1})"},
        {"div_round_to_zero", "fw_quotient({0}, {1})"},
        {"mod_round_to_zero", "fw_remainder({0}, {1})"},
        {"round", "fw_round({0})"},
        {"sqrt", "fw_sqrt({0})"},
        {"floor", "fw_floor({0})"},
        {"ceil", "fw_ceil({0})"},
        {"trunc", "fw_trunc({0})"},
        {"fast_inverse", "1 / {0}"},
        {"fast_inverse_sqrt", "1 / fw_sqrt({0})"},
        {"is_nan", "{0} != {0}"},
        {"is_inf", "f64(fw_abs({0})) == fw_infinity()"},
        {"is_finite", "f64(fw_abs({0})) < fw_infinity()"},
        {"inf", "{T}(fw_infinity())"},
        {"neg_inf", "{T}(-fw_infinity())"},
        {"nan", "{T}(fw_nan())"},
        {mul_add_marker, "fw_fma({0}, {1}, {2})"},
        {shuffle_call, "fw_shuffle({0}, {1})"}};
    std::string name = call.name;
    if (name.ends_with("_f16") || name.ends_with("_f32") || name.ends_with("_f64")) {
      name.resize(name.size() - 4);
    }
    if (forms.contains(name)) return forms.at(name);
    if (const std::string function = elementary_function(name); !function.empty()) {
      return "{T}(" + function + (call.args.size() == 1 ? "({0}))" : "({0}, {1}))");
    }
    if (!call.is_intrinsic() || call.args.empty()) refuse(value_);
    return bit_form(call);
  }

  [[nodiscard]] std::string bit_form(const Call& call) const {
    const Type type = call.args[0].type();
    const int bits = type.bits();
    const std::string whole = bits == 64 ? "u64({0})" : fmt::format("u32(u{}({{0}}))", bits);
    const std::string amount = fmt::format("({{1}} & {})", std::max(bits, 32) - 1);
    if (call.is_intrinsic(Call::bitwise_not)) return type.is_bool() ? "!{0}" : "{T}(~{0})";
    if (call.is_intrinsic(Call::shift_left)) return "{T}(" + whole + " << " + amount + ")";
    if (call.is_intrinsic(Call::shift_right)) return "{T}({0} >> " + amount + ")";
    if (call.is_intrinsic(Call::popcount)) return "{T}(fw_ones(" + whole + "))";
    if (call.is_intrinsic(Call::count_leading_zeros)) {
      return fmt::format("{{T}}(fw_leading_zeros({}) - {})", whole, 64 - bits);
    }
    if (call.is_intrinsic(Call::count_trailing_zeros)) {
      return fmt::format("{{T}}({{0}} == 0 ? {0} : fw_ones(~{1} & ({1} - 1)))", bits, whole);
    }
    if (!call.is_intrinsic(Call::abs)) refuse(value_);
    return type.is_float() ? "fw_abs({0})" : "{T}({0} < 0 ? 0 - " + whole + " : " + whole + ")";
  }

  Expr value_;
  std::string name_;  // of the type that the result is computed in
  const std::function<std::string(const Expr&)>& operand_;
  std::string result_;
};

Expr simpler_call(const Call& call) {
  const std::vector<Expr>& args = call.args;
  if (call.is_strict_float_intrinsic()) return unstrictify_float(&call);
  if (call.is_intrinsic({Call::likely, Call::likely_if_innermost})) return args[0];
  if (call.is_intrinsic(Call::return_second)) return args[1];
  if (call.is_intrinsic({Call::undef, Call::unreachable})) return make_zero(call.type);
  if (call.is_intrinsic(Call::mux)) return lower_mux(&call);
  if (call.is_intrinsic({Call::shift_left, Call::shift_right}) && args[1].type().is_int()) {
    return call.is_intrinsic(Call::shift_left) ? lower_signed_shift_left(args[0], args[1])
                                               : lower_signed_shift_right(args[0], args[1]);
  }
  if (call.is_intrinsic(Call::absd)) {
    const auto as_result = [&](const Expr& x) { return Halide::cast(call.type, x); };
    return as_result(max(args[0], args[1])) - as_result(min(args[0], args[1]));
  }
  if (call.is_intrinsic(Call::lerp)) {
    return lower_lerp(call.type, args[0], args[1], args[2], Halide::Target());
  }
  return lower_intrinsic(&call);
}

/// Halide's division by a power of two is a shift, whatever the sign.
template <typename Node>
std::optional<int> power_of_two_divisor(const Node* node) {
  return node != nullptr && !node->type.is_float() ? is_const_power_of_two_integer(node->b)
                                                   : std::nullopt;
}

}  // namespace

std::string literal_text(const Expr& value) {
  const Type type = value.type();
  const std::string name = type_name(type);
  if (const auto* whole = value.as<UIntImm>()) {
    return type.is_bool() ? fmt::format("{}", whole->value != 0)
                          : fmt::format("{}({}U)", name, whole->value);
  }
  if (const auto* whole = value.as<IntImm>()) {
    if (type.bits() == 32 && whole->value >= 0) return std::to_string(whole->value);
    return whole->value == INT64_MIN ? "i64(1ULL << 63)"
                                     : fmt::format("{}({})", name, whole->value);
  }
  const auto* real = value.as<FloatImm>();
  if (real == nullptr) return "";
  const double x = real->value;
  if (is_half(type)) {
    return fmt::format("u16({:#x})", type.is_bfloat() ? Halide::bfloat16_t(x).to_bits()
                                                      : Halide::float16_t(x).to_bits());
  }
  if (std::isfinite(x)) return fmt::format("{}({:a})", name, x);
  return fmt::format("{}({})", name,
                     std::isnan(x) ? "fw_nan()"
                     : x < 0       ? "-fw_infinity()"
                                   : "fw_infinity()");
}

Expr in_simpler_terms(const Expr& value) {
  const auto* quotient = value.as<Div>();
  if (const std::optional<int> bits = power_of_two_divisor(quotient)) {
    const Expr amount = make_const(value.type().with_code(halide_type_uint), *bits);
    return Call::make(value.type(), Call::shift_right, {quotient->a, amount}, Call::PureIntrinsic);
  }
  const auto* rest = value.as<Mod>();
  if (const std::optional<int> bits = power_of_two_divisor(rest)) {
    return rest->a & make_const(value.type(), (uint64_t{1} << *bits) - 1);
  }
  const auto* call = value.as<Call>();
  if (call == nullptr || !call->is_intrinsic()) return {};
  const Expr simpler = simpler_call(*call);
  const bool has_lets = simpler.defined() && !call->is_strict_float_intrinsic();
  return has_lets ? substitute_in_all_lets(simpler) : simpler;
}

std::string operation_text(const Expr& value,
                           const std::function<std::string(const Expr&)>& operand) {
  return Operation(value, operand).text();
}

}  // namespace fusewright::gpu
