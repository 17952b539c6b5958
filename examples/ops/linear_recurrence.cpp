// The gated linear recurrence of minGRU and Griffin, h[t] = a[t] h[t - 1] + b[t], over [steps,
// channels]. The second op inherits the algorithm of the first, and brings a schedule and knobs.
#include <fusewright/dsl/op.h>
#include <fusewright/schedules/families.h>

namespace fusewright {
namespace {

struct LinearRecurrence {
  [[nodiscard]] Tensor algorithm(const Tensor& a, const Tensor& b) const {
    require(a.rank() == 2, "the gates must be [steps, channels], not {}", a.shape());
    require_shape(b, a.shape(), "the inputs must have the shape of the gates");
    // A step is the function h -> a h + b, and two steps in a row are such a function too.
    const Reducer compose{
        .identity = {1.0F, 0.0F},
        .combine = [](const Exprs& f,
                      const Exprs& g) { return Exprs{f[0] * g[0], mul_add(f[1], g[0], g[1])}; },
        .law = Reducer::associative};
    return scan("h", compose, a.shape(), 0, [&](const Index& i) { return Exprs{a(i), b(i)}; })[1];
  }
};

struct TiledLinearRecurrence : LinearRecurrence {
  /// Each task keeps all steps of some channels in its cache, and then runs the epilogue over them.
  void schedule(Kernel& k) const {
    const int channels = k.knob("vectors", {4, 2, 8}) * k.lanes();
    const Halide::Var step = axis_var(0);
    const Halide::Var channel = axis_var(1);
    const Halide::Var tile("tile");
    const Halide::Var task("task");
    const auto guard = Halide::TailStrategy::GuardWithIf;
    Halide::Func out = k.output();
    out.split(channel, tile, channel, channels, guard).reorder(channel, step, tile);
    out.vectorize(channel, k.lanes(), guard);
    out.split(tile, task, tile, k.knob("task_tiles", {1, 4}), guard).parallel(task);

    Halide::Func h = k.func("h");
    h.compute_at(out, tile).vectorize(channel, k.lanes(), guard);
    h.update().reorder(channel, h.rvars()[0]).vectorize(channel, k.lanes(), guard);
  }
};

const std::vector<Example> examples{{{f32({"t", "d"}), f32({"t", "d"})}}};
const Op<LinearRecurrence> linear_recurrence{
    {.name = "linear_recurrence", .onnx = "example::LinearRecurrence", .examples = examples}};
const Op<TiledLinearRecurrence> tiled_linear_recurrence{{.name = "tiled_linear_recurrence",
                                                         .onnx = "example::TiledLinearRecurrence",
                                                         .examples = examples}};

}  // namespace
}  // namespace fusewright
