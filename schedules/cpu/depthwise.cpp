// sums[image, y, x, c] = sum over (i, j) of input[image, y * stride + i, x * stride + j, c] * w[i,
// j, c]
//
//   task (parallel): one band of rows of the output
//     pad the band's input, with any prologue, unless it can be read in place
//     row, and vector of channels, whose weights stay in registers
//       run of pixels, unrolled with the taps: accumulate, then run the epilogue and store
#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

namespace {

constexpr int max_band_rows = 16;

/// The pixels at the ends of a row have loops of their own, so that the others test no padding.
void stage_band(Kernel& k, const Stage& sums, const Halide::LoopLevel& level) {
  const Stage* source = find_windowed(sums);
  if (source == nullptr) return;
  const Tensor image = source->tensor();
  const Index i = axis_vars(4);
  if (ir::as_read(ir::expand(image(i)))) return;
  const Tensor band(stage("band"), image.type());
  Halide::Func func = band.func();
  func(halide_order(i)) = Halide::undef(halide_type(image.dtype()));
  const Dim& width = image.extent(2);
  const Dim edge =
      width.is_constant() ? min(sums.reduction.value().extents()[1] / 2, width / 2) : 0;
  for (const auto& [first, count] :
       {std::pair(Dim(0), edge), {edge, width - 2 * edge}, {width - edge, edge}}) {
    if (count == 0) continue;
    const Halide::RDom pixels = domain({count});
    const Index at = with(i, 2, pixels.x + first);
    func(halide_order(at)) = ir::expand(image(at));
    const Halide::Var channel = axis_var(3);
    const Halide::Var lane("lane");
    const Dim& channels = image.extent(3);
    int lanes = k.lanes(image.dtype());
    while (lanes > 8 && channels % lanes != 0) lanes /= 2;
    last_update(func)
        .split(channel, channel, lane, lanes, Halide::TailStrategy::GuardWithIf)
        .vectorize(lane)
        .reorder(lane, channel, pixels.x);
  }
  func.compute_at(level).bound(axis_var(2), 0, width).bound(axis_var(3), 0, image.extent(3));
  k.replace(*source, band);
}

}  // namespace

void schedule_depthwise(Kernel& k, const Stage& sums) {
  constexpr int max_unrolled_taps = 25;
  const Reduction& reduction = sums.reduction.value();
  const Shape taps = reduction.extents();
  const Shape& shape = k.shape();
  if (!is_constant(taps) || product(taps).value() > max_unrolled_taps || product(shape) == 0)
    return schedule_family(k, Family::reduction);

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
  // A band's input should stay in the L2 cache, and there should be bands for every thread.
  const Halide::Var y = axis_var(1);
  const Halide::Var in_band("in_band");
  const Dim band = parts_of(
      shape[1], max(ceil_div(shape[1], max_band_rows), parts_of(wanted_tasks(k), shape[0])));
  out.split(y, y, in_band, max(band, 1), Halide::TailStrategy::GuardWithIf).never_partition_all();
  const Halide::VarOrRVar task =
      parallelize(out, {y, axis_var(0)}, joined(taps, {band, shape[2], shape[3]}), 4 * task_grain);
  stage_band(k, sums, {out, task});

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
