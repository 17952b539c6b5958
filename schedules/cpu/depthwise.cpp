// sums[image, y, x, c] = sum over (i, j) of input[image, y * stride + i, x * stride + j, c] * w[i,
// j, c]
//
//   pad the input, with any prologue, unless it can be read in place
//   task (parallel): some rows of the output
//     vector of channels, whose weights stay in registers
//       run of pixels, unrolled with the taps: accumulate, then run the epilogue and store
#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/cpu/staging.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

void schedule_depthwise(Kernel& k, const Stage& sums) {
  constexpr int max_unrolled_taps = 25;
  const Reduction& reduction = sums.reduction.value();
  const Shape taps = reduction.extents();
  const Shape& shape = k.shape();
  if (!is_constant(taps) || product(taps).value() > max_unrolled_taps || product(shape) == 0)
    return schedule_family(k, Family::reduction);
  stage_windowed_operand(k, sums);

  const Halide::Var x = axis_var(2);
  const Halide::Var channel = axis_var(3);
  const Halide::Var pixel("pixel");
  const Halide::Var lane("lane");
  const int pixels = at_most(k.knob("tile_pixels", {4, 2, 7, 1}), shape[2]);
  const int width = fit_width(k.lanes() * k.knob("vectors", {1, 2, 4}), shape[3]);
  Halide::Func out = k.output();
  vectorize_axis(out, 3, shape[3], width);
  out.split(x, x, pixel, pixels,
            shape[2].is_constant() ? Halide::TailStrategy::ShiftInwards
                                   : Halide::TailStrategy::GuardWithIf)
      .reorder(lane, pixel, x, channel)
      .unroll(pixel)
      .never_partition_all();
  parallelize(out, {axis_var(1), axis_var(0)}, joined(taps, {shape[2], shape[3]}), 4 * task_grain);

  Halide::Func func = sums.func;
  func.compute_at(out, shape[2].is_constant() ? x : pixel);
  func.update().reorder(joined(inside(channel, reduction.domain), {Halide::VarOrRVar(x)}));
  for (Halide::Stage definition : {Halide::Stage(func), func.update()}) {
    vectorize_rows(definition, channel, width);
    if (shape[2].is_constant()) definition.unroll(x);
  }
  for (int i = 0; i < reduction.domain.dimensions(); ++i) func.update().unroll(reduction.domain[i]);
}

}  // namespace fusewright
