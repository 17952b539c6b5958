#include <fusewright/ops/ops.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

struct Cross {
  int64_t axis = -1;
  void attributes(Attributes& a) { a.axis("axis", axis); }

  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    require_dtypes({a, b}, Takes::numbers);
    require(a.rank() == b.rank(), "{} and {} differ in rank", a.shape(), b.shape());
    const int along = normalize_axis(axis, a.rank());
    for (const Tensor& x : {a, b}) {
      require_equal(x.extent(along), 3, fmt::format("axis {} of {} is not 3", along, x.shape()));
    }
    const Shape shape = with(broadcast_shapes(a.shape(), b.shape()), along, 3);
    return compute("y", shape, [&](const Index& i) {
      const auto ahead = [&](const Tensor& x, int steps) {
        const Tensor whole = broadcast(x, with(shape, along, x.extent(along)));
        return widen(whole(with(i, along, (i[along] + steps) % 3)));
      };
      const Expr forwards = combine(Combiner::product, ahead(a, 1), ahead(b, 2));
      const Expr backwards = combine(Combiner::product, ahead(a, 2), ahead(b, 1));
      const Expr negated = combine(Combiner::product, backwards, number(backwards, -1));
      return cast(a.dtype(), combine(Combiner::sum, forwards, negated));
    });
  }
};

const Op<Cross> cross_op{
    {.name = "cross",
     .examples = {{{f32({"n", 3}), f32({"n", 3})}}, {{i32({3, 19}), i32({3, 1})}, {{"axis", 0}}}}}};

}  // namespace

Value cross(Value a, Value b, int axis) { return cross_op({axis}, a, b); }

}  // namespace fusewright
