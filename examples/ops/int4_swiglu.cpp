// SwiGLU over 4-bit weights: silu(x gate) * (x up). A row of weights has two levels in each byte,
// the earlier in the low bits, with a zero point of 8 and a scale for each 32.
#include <fusewright/dsl/op.h>

namespace fusewright {
namespace {

constexpr int block = 32;

struct Int4SwiGlu {
  static Tensor project(const char* name, const Tensor& x, const Tensor& levels,
                        const Tensor& scales, const Dim& columns) {
    const Dim& depth = x.extent(1);
    require_shape(levels, {columns, depth / 2}, "the levels must be [columns, depth / 2]");
    require_shape(scales, {columns, depth / block}, "the scales must be [columns, depth / 32]");
    require(levels.dtype() == DType::u8, "the levels must be u8, not {}", levels.dtype());
    return sum(name, {x.extent(0), columns, depth}, {2}, [&](const Index& i) {
      const Expr byte = levels({i[1], i[2] / 2});
      const Expr level = Halide::select(i[2] % 2 == 0, byte & 15, byte >> 4);
      const Expr weight = (cast(DType::f32, level) - 8) * widen(scales({i[1], i[2] / block}));
      return widen(x({i[0], i[2]})) * weight;
    });
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& gate_levels,
                                 const Tensor& gate_scales, const Tensor& up_levels,
                                 const Tensor& up_scales) const {
    require(x.rank() == 2, "x must be [rows, depth], not {}", x.shape());
    require_equal(x.extent(1) % block, 0, "the depth must be a multiple of 32");
    const Tensor gate = project("gate", x, gate_levels, gate_scales, gate_levels.extent(0));
    const Tensor up = project("up", x, up_levels, up_scales, gate_levels.extent(0));
    return compute("y", gate.shape(), [&](const Index& i) {
      return cast(x.dtype(), gate(i) * math::sigmoid(gate(i)) * up(i));
    });
  }
};

const Op<Int4SwiGlu> int4_swiglu{
    {.name = "int4_swiglu",
     .onnx = "example::Int4SwiGlu",
     .operands = {"input", "gate_levels", "gate_scales", "up_levels", "up_scales"},
     .examples = {{{f32({"m", 64}), u8({"n", 32}), f32({"n", 2}), u8({"n", 32}), f32({"n", 2})}}}}};

}  // namespace
}  // namespace fusewright
