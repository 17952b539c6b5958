#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Reduce {
  Combiner combiner = Combiner::sum;
  bool average = false;
  std::vector<int64_t> axes;  // none means all
  bool keepdims = false;
  void attributes(Attributes& a) {
    a.integers("axes", axes);
    a.flag("keepdims", keepdims);
  }

  [[nodiscard]] Axes reduced(int rank) const {
    return axes.empty() ? axis_range(0, rank) : normalize_axes(axes, rank);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const Axes along = reduced(x.rank());
    const Tensor total = reduce("total", combiner, x.shape(), along, [&](const Index& i) {
      // A mean fits its type even where the sum does not.
      const bool small_integers = average && is_integer(x.dtype()) && size_of(x.dtype()) < 8;
      return small_integers ? cast(DType::i64, x(i)) : widen(x(i));
    });
    Shape shape = keepdims ? x.shape() : total.shape();
    for (const int axis : keepdims ? along : Axes{}) shape[axis] = 1;
    return compute("y", shape, [&](const Index& i) {
      Expr value = total(keepdims ? without(i, along) : i);
      if (average) value = divide(value, dim_as(DType::i64, product(only(x.shape(), along))));
      return cast(x.dtype(), value);
    });
  }

  static Expr divide(const Expr& total, const Expr& count) {
    if (total.type().is_float()) return total / Halide::cast(total.type(), count);
    return Halide::div_round_to_zero(total, Halide::cast(total.type(), Halide::max(count, 1)));
  }
};

Op<Reduce> reduction(const char* name, Combiner combiner, bool average = false) {
  return Op<Reduce>({.name = name,
                     .examples = {{{f32({"m", "n"})}, {{"axes", 1}}},
                                  {{f16({5, "m", 37})}, {{"axes", 1}, {"keepdims", 1}}},
                                  {{i32({3, 2, 70})}, {{"axes", Shape{0, -1}}}},
                                  {{f64({3, 5})}}}},
                    {combiner, average});
}

const auto sum_op = reduction("sum", Combiner::sum);
const auto mean_op = reduction("mean", Combiner::sum, true);
const auto prod_op = reduction("prod", Combiner::product);
const auto amax_op = reduction("amax", Combiner::max);
const auto amin_op = reduction("amin", Combiner::min);

Value apply(const Op<Reduce>& op, Value x, std::vector<int64_t> axes, bool keepdims) {
  return op({.axes = std::move(axes), .keepdims = keepdims}, x);
}

}  // namespace

Value sum(Value x, std::vector<int64_t> axes, bool keepdims) {
  return apply(sum_op, x, std::move(axes), keepdims);
}
Value mean(Value x, std::vector<int64_t> axes, bool keepdims) {
  return apply(mean_op, x, std::move(axes), keepdims);
}
Value prod(Value x, std::vector<int64_t> axes, bool keepdims) {
  return apply(prod_op, x, std::move(axes), keepdims);
}
Value amax(Value x, std::vector<int64_t> axes, bool keepdims) {
  return apply(amax_op, x, std::move(axes), keepdims);
}
Value amin(Value x, std::vector<int64_t> axes, bool keepdims) {
  return apply(amin_op, x, std::move(axes), keepdims);
}

}  // namespace fusewright
