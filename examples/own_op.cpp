// An op of your own, in one file. Its shape rule, its reference and how it fuses are all read off
// the algorithm. Link the file into your program, or build it as a plug-in:
//
//     fusewright verify op:l2_normalize --plugin libown_op.so --shape "f32[rows,100]"
#include <fusewright/dsl/op.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/gpu/families.h>

namespace fusewright {
namespace {

struct L2Normalize {
  double epsilon = 1e-12;
  void attributes(Attributes& a) { a.number("epsilon", epsilon); }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    require(is_float(x.dtype()) && x.rank() > 0, "takes rows of floats, not {}", x.type());
    const Axes row{x.rank() - 1};
    // Squares overflow f16 early, so accumulate wide and narrow once, at the end.
    const Tensor squares =
        sum("squares", x.shape(), row, [&](const Index& i) { return widen(x(i)) * widen(x(i)); });
    const Tensor scale = compute("scale", squares.shape(), [&](const Index& i) {
      return 1 / Halide::sqrt(squares(i) + literal(squares.dtype(), epsilon));
    });
    return compute("y", x.shape(), [&](const Index& i) {
      return cast(x.dtype(), widen(x(i)) * scale(without(i, row)));
    });
  }

  // Optional: without it the op gets the schedule of the family that its access map selects.
  void schedule(Kernel& k) const {
    const int width = k.knob("vectors", {2, 1, 4}) * k.lanes();  // the first value is the default
    const Halide::LoopLevel row = split_rows(k, {k.rank() - 1}, width);
    reduce_across_lanes(k, k.stage("squares"), row, width);
    k.func("scale").compute_at(row);
  }

  // Optional too, and for both vendors.
  void gpu_schedule(Kernel& k) const {
    gpu::schedule_rows(k, k.knob("row_threads", {64, 32, 256}));
  }
};

const Op<L2Normalize> l2_normalize{{.name = "l2_normalize",
                                    .onnx = "example::L2Normalize",
                                    .examples = {{{f32({"rows", "width"})}}, {{f16({3, 70})}}}}};

}  // namespace
}  // namespace fusewright
