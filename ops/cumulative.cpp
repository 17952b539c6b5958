#include <numbers>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// Running totals along an axis, kept in at least f32.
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
    const int along = normalize_axis(axis, x.rank());
    const Dim& length = x.extent(along);
    const auto in_order = [&](const Expr& k) { return reverse ? Expr(length - 1) - k : k; };

    // Element k holds the total of the first k.
    const Tensor totals(stage("totals"), {widen(x.dtype()), with(x.shape(), along, length + 1)});
    const Index all = axis_vars(x.rank());
    const Expr k = domain({length}).x;
    totals.func()(halide_order(all)) = identity_of(starts_as, totals.dtype());
    totals.func()(halide_order(with(all, along, k + 1))) =
        step(totals(with(all, along, k)), widen(x(with(all, along, in_order(k)))));
    return compute("y", x.shape(), [&](const Index& i) {
      return cast(x.dtype(), totals(with(i, along, in_order(i[along]) + (exclusive ? 0 : 1))));
    });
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
