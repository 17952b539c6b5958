#include <numbers>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// Running totals along an axis, kept in at least f32, and in f64 where they could drift.
struct Cumulative {
  Expr (*step)(const Expr& total, const Expr& next) = nullptr;
  Combiner starts_as = Combiner::sum;  // whose identity the total begins with
  int64_t axis = 0;
  bool exclusive = false;  // an element's total leaves the element out
  bool reverse = false;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.flag("exclusive", exclusive);
    a.flag("reverse", reverse);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require_dtypes({x}, Takes::numbers);
    const bool is_long = is_float(x.dtype()) && !(max_f32_chain - x.extent(axis)).is_nonnegative();
    const Tensor terms = compute("terms", x.shape(), [&](const Index& i) {
      return is_long && starts_as == Combiner::sum ? cast(DType::f64, x(i)) : widen(x(i));
    });
    const Tensor totals = scan("totals", terms,
                               {step, identity_of(starts_as, terms.dtype()),
                                normalize_axis(axis, x.rank()), exclusive, reverse});
    return compute("y", x.shape(), [&](const Index& i) { return cast(x.dtype(), totals(i)); });
  }
};

Op<Cumulative> cumulative(const char* name, const char* onnx, const Cumulative& prototype) {
  return Op<Cumulative>({.name = name,
                         .onnx = onnx,
                         .examples = {{{f32({"m", "n"})}, {{"axis", 1}}},
                                      {{f16({5, 19})}, {{"exclusive", 1}, {"reverse", 1}}}}},
                        prototype);
}

Expr log_add_exp(const Expr& a, const Expr& b) {
  const Expr high = maximum(a, b);
  return Halide::select(a == b, a + number(a, std::numbers::ln2),
                        high + math::log1p(math::exp(minimum(a, b) - high)));
}

const auto cumsum_op = cumulative(
    "cumsum", "", {[](const Expr& a, const Expr& b) { return combine(Combiner::sum, a, b); }});
const auto cumprod_op =
    cumulative("cumprod", "",
               {[](const Expr& a, const Expr& b) { return combine(Combiner::product, a, b); },
                Combiner::product});
const auto logcumsumexp_op =
    cumulative("logcumsumexp", "LogCumSumExp", {log_add_exp, Combiner::max});

}  // namespace

Value cumsum(Value x, int axis) { return cumsum_op({.axis = axis}, x); }
Value cumprod(Value x, int axis) { return cumprod_op({.axis = axis}, x); }

}  // namespace fusewright
