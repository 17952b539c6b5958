// Elementwise functions and products. One whose name and arguments are ours needs no entry.
#include <limits>

#include <fusewright/ops/torch/function.h>

namespace fusewright::torch {
namespace {

using TorchBinary = Value (*)(Value, Value);

/// The second operand is a tensor, or else the keyword argument of the same name.
void torch_binary(const std::vector<const char*>& names, const char* about, TorchBinary function,
                  const char* second = "other") {
  define({.names = names,
          .about = about,
          .operands = {"input", std::string(second) + "?"},
          .kwargs = {number(second, 1)},
          .examples = {{{f32({4, 6}), f32({4, 6})}}, {{f32({4, 6})}, {{second, 2.5}}}}},
         [=](const Call& c) {
           require(!c.optional(1) || c.number(second) == 1, "`{}` is given twice", second);
           return function(c[0], c.optional(1) ? c[1] : scalar_like(c[0], c.number(second)));
         });
}

void define_binaries() {
  torch_binary({"add"}, "Adds, with broadcasting.", operator+);
  torch_binary({"sub", "subtract"}, "Subtracts, with broadcasting.", operator-);
  torch_binary({"mul", "multiply"}, "Multiplies, with broadcasting.", operator*);
  torch_binary({"div", "divide", "true_divide"}, "Divides, with broadcasting.", operator/);
  torch_binary({"pow"}, "Raises to a power, with broadcasting.", pow, "exponent");
  torch_binary({"eq"}, "Tests for ==, with broadcasting.", equal);
  torch_binary({"ne", "not_equal"}, "Tests for !=, with broadcasting.",
               [](Value a, Value b) { return logical_not(equal(a, b)); });
  torch_binary({"lt"}, "Tests for <, with broadcasting.", less);
  torch_binary({"le"}, "Tests for <=, with broadcasting.", less_equal);
  torch_binary({"gt"}, "Tests for >, with broadcasting.", greater);
  torch_binary({"ge"}, "Tests for >=, with broadcasting.", greater_equal);
}

void define_maps() {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const auto between = [](const char* low, const char* high) {
    return [=](const Call& c) {
      return minimum(maximum(c[0], scalar_like(c[0], c.number(low))),
                     scalar_like(c[0], c.number(high)));
    };
  };
  define({{"neg"}, "Negates."}, [](const Call& c) { return -c[0]; });
  define({{"clone", "contiguous", "detach"}, "Copies."}, [](const Call& c) { return c[0]; });
  define({{"square"}, "Squares."}, [](const Call& c) { return c[0] * c[0]; });
  define({{"rsqrt"}, "1 / sqrt(x)."}, [](const Call& c) { return 1 / sqrt(c[0]); });
  define({{"silu"}, "x * sigmoid(x)."}, [](const Call& c) { return call("swish", {c[0]}); });
  define(
      {.names = {"gelu"},
       .about = "x times the normal distribution function of x.",
       .kwargs = {choice("approximate", {"none", "tanh"})}},
      [](const Call& c) { return c.text("approximate") == "tanh" ? gelu_tanh(c[0]) : gelu(c[0]); });
  define({.names = {"leaky_relu"},
          .about = "x where it is positive, and elsewhere negative_slope * x.",
          .kwargs = {number("negative_slope", 0.01)}},
         [](const Call& c) {
           return call("leaky_relu", {c[0]}, {{"alpha", c.number("negative_slope")}});
         });
  define({.names = {"clamp", "clip", "clamp_min", "clamp_max"},
          .about = "Limits each element to [min, max].",
          .kwargs = {number("min", -infinity), number("max", infinity)},
          .examples = {{{f32({4, 6})}, {{"min", -1.0}, {"max", 1.0}}}}},
         between("min", "max"));
  define({.names = {"hardtanh"},
          .about = "Limits each element to [min_val, max_val].",
          .kwargs = {number("min_val", -1), number("max_val", 1)}},
         between("min_val", "max_val"));
  define({.names = {"masked_fill"},
          .about = "Puts `value` where the mask is true.",
          .operands = {"input", "mask"},
          .kwargs = {number("value", 0)},
          .examples = {{{f32({4, 6}), boolean({4, 6})}}}},
         [](const Call& c) { return where(c[1], scalar_like(c[0], c.number("value")), c[0]); });
  const Example three{{f32({4, 6}), f32({4, 6}), f32({4, 6})}};
  define({.names = {"lerp"},
          .about = "input + weight * (end - input).",
          .operands = {"input", "end", "weight"},
          .examples = {three}},
         [](const Call& c) { return c[0] + c[2] * (c[1] - c[0]); });
  define({.names = {"addcmul"},
          .about = "input + value * tensor1 * tensor2.",
          .operands = {"input", "tensor1", "tensor2"},
          .kwargs = {number("value", 1)},
          .examples = {three}},
         [](const Call& c) { return c[0] + c[1] * c[2] * c.number("value"); });
}

/// A product of operands of fixed ranks, which do not broadcast.
Value product_of(Value a, Value b, int rank_a, int rank_b) {
  require(a.rank() == rank_a && b.rank() == rank_b, "takes ranks {} and {}, not {} and {}", rank_a,
          rank_b, a.shape(), b.shape());
  return rank_b >= 2 ? call("batch_matmul", {a, b}) : matmul(a, b);
}

void define_product(const char* name, const char* with_addend, const TensorType& a,
                    const TensorType& b) {
  const auto product = [=](Value x, Value y) { return product_of(x, y, a.rank(), b.rank()); };
  define({.names = {name},
          .about = "Sums products over the last axis of the first factor.",
          .operands = {"input", "other"},
          .examples = {{{a, b}}}},
         [=](const Call& c) { return product(c[0], c[1]); });
  if (with_addend == nullptr) return;
  define({.names = {with_addend},
          .about = "beta * input + alpha * (first @ second).",
          .operands = {"input", "first", "second"},
          .kwargs = {number("beta", 1), number("alpha", 1)},
          .examples = {{{f32(joined(without(a.shape, {a.rank() - 1}),
                                    b.rank() > 1 ? Shape{b.shape.back()} : Shape{})),
                         a, b}}}},
         [=](const Call& c) {
           const Value y = product(c[1], c[2]) * c.number("alpha");
           return y + broadcast_to(c[0] * c.number("beta"), y.shape());
         });
}

void define_products() {
  define_product("dot", nullptr, f32({6}), f32({6}));
  define_product("mv", "addmv", f32({4, 6}), f32({6}));
  define_product("mm", "addmm", f32({4, 6}), f32({6, 5}));
  define_product("bmm", "baddbmm", f32({3, 4, 6}), f32({3, 6, 5}));
  define(
      {.names = {"outer"},
       .about = "The product of each element of one vector with each of another.",
       .operands = {"input", "vec2"},
       .examples = {{{f32({4}), f32({6})}}}},
      [](const Call& c) { return product_of(expand_dims(c[0], -1), expand_dims(c[1], 0), 2, 2); });
  define({.names = {"linear"},
          .about = "input @ weight.T + bias.",
          .operands = {"input", "weight", "bias?"},
          .examples = {{{f32({4, 6}), f32({5, 6}), f32({5})}}}},
         [](const Call& c) { return call("gemm", c.operands, {{"transB", 1}}); });
  define({.names = {"cross"},
          .about = "The cross products of the vectors that lie along dim, whose size is 3. The "
                   "other dims broadcast.",
          .operands = {"input", "other"},
          .kwargs = {axis("dim", -1)},
          .examples = {{{f32({4, 3}), f32({4, 3})}}, {{f32({3, 5}), f32({3, 5})}, {{"dim", 0}}}}},
         [](const Call& c) { return cross(c[0], c[1], c.axis()); });
}

const bool torch_arithmetic = (define_binaries(), define_maps(), define_products(), true);

}  // namespace
}  // namespace fusewright::torch
