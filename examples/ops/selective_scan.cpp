// Mamba's selective scan. For each channel d and state n:
//
//   h[t] = exp(delta[t, d] a[d, n]) h[t - 1] + delta[t, d] u[t, d] b[t, n]
//   y[t, d] = sum over n of c[t, n] h[t] + skip[d] u[t, d]
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

struct SelectiveScan {
  [[nodiscard]] Tensor algorithm(const Tensor& u, const Tensor& delta, const Tensor& a,
                                 const Tensor& b, const Tensor& c, const Tensor& skip) const {
    require(u.rank() == 3 && a.rank() == 2,
            "takes u[batch, steps, channels] and a[channels, states]");
    const Shape states = joined(u.shape(), {a.extent(1)});
    require_shape(delta, u.shape(), "delta must have the shape of u");
    require_equal(a.extent(0), u.extent(2), "a must have a row for each channel");
    for (const Tensor& each : {b, c})
      require_shape(each, without(states, {2}), "b and c must be [batch, steps, states]");
    require_shape(skip, {u.extent(2)}, "skip must be [channels]");

    const auto step = [&](const Exprs& last, const Index& i) {
      const Index at = without(i, {3});
      const Expr input = delta(at) * u(at) * b(without(i, {2}));
      return Exprs{mul_add(math::exp(delta(at) * a({i[2], i[3]})), last[0], input)};
    };
    const Tensor h = recurrence(
        "h", states,
        {.axis = 1, .initial = [](const Index&) { return Exprs{0.0F}; }, .step = step})[0];
    const Tensor read =
        sum("read", states, {3}, [&](const Index& i) { return h(i) * c(without(i, {2})); });
    return compute("y", u.shape(), [&](const Index& i) { return read(i) + skip({i[2]}) * u(i); });
  }
};

const Op<SelectiveScan> selective_scan{
    {.name = "selective_scan",
     .onnx = "example::SelectiveScan",
     .operands = {"u", "delta", "a", "b", "c", "skip"},
     .examples = {{{f32({2, "t", "d"}), f32({2, "t", "d"}), f32({"d", 4}), f32({2, "t", 4}),
                    f32({2, "t", 4}), f32({"d"})}}}}};

}  // namespace
}  // namespace fusewright
