// RMSNorm and a rotary embedding as one op. Nothing in Fusewright knows of it.
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

struct RmsRope {
  double epsilon = 1e-6;
  void attributes(Attributes& a) { a.number("epsilon", epsilon); }

  // x is [..., tokens, width], scale is [width], and cos and sin are [tokens, width / 2].
  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& scale, const Tensor& cos,
                                 const Tensor& sin) const {
    const int last = x.rank() - 1;
    const Dim half = x.extent(last) / 2;
    require_equal(x.extent(last), 2 * half, "the width must be even");
    require_shape(scale, {2 * half}, "scale must be [width]");
    for (const Tensor& angles : {cos, sin}) {
      require_shape(angles, {x.extent(-2), half}, "cos and sin must be [tokens, width / 2]");
    }
    const Tensor squares = sum("squares", x.shape(), {last},
                               [&](const Index& i) { return widen(x(i)) * widen(x(i)); });
    const Tensor factor = compute("factor", squares.shape(), [&](const Index& i) {
      return 1 / Halide::sqrt(squares(i) / Expr(2 * half) + literal(squares.dtype(), epsilon));
    });
    return compute("y", x.shape(), [&](const Index& i) {
      const auto scaled = [&](const Expr& k) {
        return widen(x(with(i, last, k))) * widen(scale({k}));
      };
      const Index angle{i[last - 1], i[last] % half};
      const Expr partner = scaled((i[last] + half) % (2 * half));
      const Expr turned = scaled(i[last]) * widen(cos(angle)) +
                          Halide::select(i[last] < half, -partner, partner) * widen(sin(angle));
      return cast(x.dtype(), turned * factor(without(i, {last})));
    });
  }
};

const Op<RmsRope> rms_rope{{.name = "rms_rope",
                            .onnx = "example::RmsRope",
                            .examples = {{{f32({"batch", "tokens", 34}), f32({34}),
                                           f32({"tokens", 17}), f32({"tokens", 17})}}}}};

}  // namespace
}  // namespace fusewright
