#include <limits>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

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
                        .conversion = true,
                        .examples = {{{f32({"n"})}, {{"to", "f16"}}},
                                     {{f16({37})}, {{"to", "bf16"}}},
                                     {{i8({37})}, {{"to", "f64"}}},
                                     {{f32({37})}, {{"to", "bool"}}},
                                     {{boolean({37})}, {{"to", "u16"}}}}}};

struct Bitcast {
  DType to = DType::f32;
  void attributes(Attributes& a) { a.dtype("to", to); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(size_of(to) == size_of(x.dtype()), "{} and {} differ in size", x.dtype(), to);
    return compute("y", x.shape(), [&](const Index& i) {
      if (to == DType::boolean || x.dtype() == DType::boolean) return cast(to, x(i));
      return Halide::reinterpret(halide_type(to), x(i));
    });
  }
};

const Op<Bitcast> bitcast_op{{.name = "bitcast", .examples = {{{f32({"n"})}, {{"to", "i32"}}}}}};

struct OverflowAsF16 {
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(x.dtype() == DType::f32, "takes f32, not {}", x.dtype());
    constexpr float least_infinite = 65520;
    const Expr infinity = literal(DType::f32, std::numeric_limits<double>::infinity());
    return compute("y", x.shape(), [&](const Index& i) {
      return Halide::select(Halide::abs(x(i)) >= least_infinite, x(i) * infinity, x(i));
    });
  }
};

const Op<OverflowAsF16> overflow_as_f16_op{
    {.name = "overflow_as_f16",
     .conversion = true,
     .about = "Its operand, but infinite wherever rounding to f16 would make it so.",
     .examples = {{{f32({"n"})}}}}};

}  // namespace

Value cast(Value x, DType dtype) { return x.dtype() == dtype ? x : cast_op({dtype}, x); }
Value bitcast(Value x, DType dtype) { return bitcast_op({dtype}, x); }

}  // namespace fusewright
