// A depthwise convolution of any rank, whose window may be too long to unroll.
//
//   task (parallel): one run of pixels along the last spatial axis
//     block of channels
//       stage what the run's windows cover, padded and with any prologue
//       tile of pixels: accumulate in registers, run the epilogue and store
//
// In the image, the pixels of a block lie so far apart that they would share a few sets of the L1
// cache.
#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/long_depthwise.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {

bool try_long_depthwise(Kernel& k, const Stage& sums) {
  constexpr int least_uses = 9;  // of a staged pixel
  constexpr int max_run_tiles = 24;
  const Reduction& reduction = sums.reduction.value();
  const Shape taps = reduction.extents();
  const Shape& shape = k.shape();
  const Stage* image = find_windowed(sums);
  const int last = k.rank() - 1;
  if (image == nullptr || image->type.rank() != k.rank() || reductions_in(k).size() != 1 ||
      sums.type.dtype != DType::f32 || !is_constant(taps) || taps.back() != 1 ||
      !shape[last].is_constant() || product(shape) == 0) {
    return false;
  }
  const int width = fit_width(2 * k.lanes(), shape[last]);
  const int pixels = at_most(6, shape[last - 1]);
  const int run = pixels * at_most(max_run_tiles, ceil_div(shape[last - 1], pixels));

  // The copy has the gaps of strides and dilations too, and must stay small beside the products.
  Index ends;
  for (const Dim& count : taps) ends.emplace_back(count - 1);
  const Index far = window_index(sums, *image, with(Index(k.rank(), 0), last - 1, run - 1), ends);
  double staged_pixels = 1;
  for (int axis = 1; axis < last; ++axis) {
    const std::optional<int64_t> reach = ir::as_integer(ir::simplified(ir::expand(far[axis])));
    staged_pixels *= static_cast<double>(reach.value_or(INT32_MAX) + 1);
  }
  if (least_uses * staged_pixels > typical_value(run * product(taps))) return false;

  const Tensor windows = compute("windows", image->type.shape, [&](const Index& i) {
    const Expr pixel = Halide::min(i[last - 1], image->type.shape[last - 1] - 1);
    return image->tensor()(with(i, last - 1, pixel));
  });
  const auto from_windows = [&](const ir::Read& read) {
    return read.source == image->func.name() ? windows(read.index) : Expr();
  };
  const Index i = axis_vars(k.rank());
  const Halide::RDom tap = domain(halide_order({taps.begin(), taps.end() - 1}));
  const Expr term = reduction.term(i, joined(halide_order(variables_of(tap)), {0}));
  const auto [a, b] = ir::as_product(ir::expand(term, from_windows)).value();
  Halide::Func sum = accumulator_of("accumulator", sums.type.rank(), a, b);
  const Tensor accumulator(sum, sums.type);
  const Tensor tile =
      compute("tile", shape, [&](const Index& at) { return may_be_nan(accumulator(at)); });
  k.replace(sums, tile);

  using Halide::TailStrategy;
  const Halide::Var x = axis_var(last - 1);
  const Halide::Var channel = axis_var(last);
  const Halide::Var in_run("in_run");
  const Halide::Var pixel("pixel");
  const Halide::Var lane("lane");
  Halide::Func out = k.output();
  out.split(channel, channel, lane, width, TailStrategy::ShiftInwards)
      .split(x, x, in_run, run, TailStrategy::GuardWithIf)
      .split(in_run, in_run, pixel, pixels, TailStrategy::GuardWithIf)
      .reorder(lane, pixel, in_run, channel, x)
      .vectorize(lane)
      .never_partition_all();
  parallelize_axes(out, axis_range(0, last), with(shape, last - 1, ceil_div(shape[last - 1], run)),
                   joined(taps, {run, shape[last]}));
  Halide::Func staged = windows.func().compute_at(out, channel).never_partition_all();
  vectorize_rows(staged, channel, width);
  tile.func().compute_at(out, in_run);
  sum.compute_at(tile.func(), Halide::Var::outermost());
  for (Halide::Func func : {tile.func(), sum})
    func.bound_extent(x, pixels).bound_extent(channel, width).vectorize(channel).unroll(x);
  sum.update().reorder(joined(std::vector<Halide::VarOrRVar>{channel}, inside(x, tap)));
  sum.update().vectorize(channel).unroll(x);
  return true;
}

}  // namespace fusewright
