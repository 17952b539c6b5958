// The frames and the windows of a short-time Fourier transform.
#include <numbers>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Frames {
  Dim length = 1;
  Dim step = 1;
  void attributes(Attributes& a) {
    a.dim("length", length);
    a.dim("step", step);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(x.rank() >= 2, "takes [batch, samples, …], not {}", x.type());
    require_at_least(step, 1, "the step between frames must be positive");
    require_at_least(x.extent(1), length, "the signal is shorter than a frame");
    Shape shape = with(x.shape(), 1, length);
    shape.insert(shape.begin() + 1, (x.extent(1) - length) / max(step, 1) + 1);
    return compute("y", shape,
                   [&](const Index& i) { return x(with(without(i, {1}), 1, i[1] * step + i[2])); });
  }
};

const Op<Frames> frames_op{
    {.name = "frames", .examples = {{{f32({"n", 50})}, {{"length", 19}, {"step", 4}}}}}};

}  // namespace

Value frames(Value x, Dim length, Dim step) {
  return frames_op({std::move(length), std::move(step)}, x);
}

Value cosine_window(Graph& graph, const Dim& length, const Dim& period, double a0, double a1,
                    double a2) {
  const Value angle = cast(arange(graph, length), DType::f64) * (2 * std::numbers::pi) /
                      scalar(graph, period, DType::f64);
  return a0 - a1 * cos(angle) + a2 * cos(2 * angle);
}

}  // namespace fusewright
