// out[…, column] = f(combine over k of term[k, column], …)
//
//   task (parallel): some vectors of columns, or a strip of them
//     each reduction: a total in each lane
//     the output, along any axes that it has and the totals lack
#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/reduction.h>
#include <fusewright/schedules/long_sums.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

bool has_few_taps(const Reduction& reduction) {
  const Dim taps = product(reduction.extents());
  return is_constant(reduction.extents()) && taps != 0 && taps.value() <= max_unrolled_taps;
}

/// A reduction of few taps as one expression, which combines them in the same order.
Tensor unrolled(const Stage& stage) {
  const Reduction& reduction = stage.reduction.value();
  return compute(stage.name + "_unrolled", stage.type.shape, [&](const Index& i) {
    Expr total = identity_of(reduction.combiner, stage.type.dtype);
    for (int tap = 0; tap < product(reduction.extents()).value(); ++tap) {
      total =
          combine(reduction.combiner, total, reduction.term(i, unravel(tap, reduction.extents())));
    }
    return total;
  });
}

/// For reductions across rows: each lane accumulates another column. The last vector is masked,
/// unless `least`, a number of columns that the kernel is sure to have, is a constant.
void reduce_columns(Kernel& k, const Axes& swept, int inner, int width, const Dim& least) {
  const Halide::Var lane("lane");
  width = fit_width(width, k.shape()[inner]);
  vectorize_axis(k.output(), inner, least, width);
  const Shape extents = with(k.shape(), inner, ceil_div(k.shape()[inner], width));
  const Halide::LoopLevel columns =
      order_rows(k, {lane}, swept, extents, joined(row_work(k, swept), {width}));

  const std::vector<const Stage*> stages = reductions_in(k);
  if (stages.size() == 1 && swept.empty() && has_few_taps(stages[0]->reduction.value()) &&
      !is_constant(without(k.shape(), {0}))) {
    // Halide would take a stage's memory from the heap, for each vector.
    return k.replace(*stages[0], unrolled(*stages[0]));
  }
  for (const Stage* given : stages) {
    const Stage* stage = with_wide_accumulator(k, given);
    Halide::Func func = stage->func;
    func.compute_at(columns);
    const std::optional<int> axis = innermost_axis(stage->type.shape);
    if (!axis) continue;
    const Halide::Var x = axis_var(*axis);
    const Reduction& reduction = stage->reduction.value();
    vectorize_rows(func, x, width);
    vectorize_rows(func.update(), x, width);
    func.update().reorder(inside(lane, reduction.domain));
    if (!has_few_taps(reduction)) continue;
    for (int i = 0; i < reduction.domain.dimensions(); ++i)
      func.update().unroll(reduction.domain[i]);
  }
}

/// For short rows, such as the classes of a detector's anchors: the axis along which each
/// lane can take a row of its own.
std::optional<int> axis_across_short_rows(const Kernel& k, const Axes& swept) {
  const int last = k.rank() - 1;
  const auto is_short = [&](const Stage* stage) {
    const Reduction& reduction = stage->reduction.value();
    return has_short_rows(reduction) && reduction.axes == Axes{last} && stage->type.rank() == last;
  };
  const std::vector<const Stage*> stages = reductions_in(k);
  if (swept != Axes{last} || stages.empty() || !k.shape()[last].is_constant() ||
      !(max_unrolled_taps - k.shape()[last]).is_nonnegative() ||
      !std::ranges::all_of(stages, is_short)) {
    return std::nullopt;
  }
  return innermost_axis(without(k.shape(), swept));
}

/// Whether `reduce_columns` would read a small part of each of many rows, and then come back.
bool should_stream_rows(const Kernel& k, int inner, int width) {
  const std::vector<const Stage*> stages = reductions_in(k);
  if (stages.size() != 1 || product(only(k.shape(), swept_axes(k))) != 1) return false;
  const Reduction& reduction = stages[0]->reduction.value();
  return find_windowed(*stages[0]) == nullptr && !has_few_taps(reduction) &&
         !has_short_rows(reduction) && innermost_axis(stages[0]->type.shape) &&
         !(width - k.shape()[inner]).is_nonnegative();
}

/// Keeps the totals of a strip of columns in the L1 cache, and reads the strip's rows in long runs,
/// a few side by side. Each column still takes its terms in order.
void stream_rows(Kernel& k, int inner) {
  constexpr int max_strip = 4096;
  constexpr int min_strip = 32;
  constexpr int rows_at_once = 4;
  const Dim& columns = k.shape()[inner];
  const Dim ways = parts_of(k.threads(), product(without(k.shape(), {inner})));
  const Dim strips = parts_of(columns, ways * max_strip) * ways;
  const Dim strip = min(max(parts_of(columns, strips * min_strip), 1) * min_strip, max_strip);
  const Halide::Var in_strip("in_strip");
  const Halide::Var lane("lane");
  k.output()
      .split(axis_var(inner), axis_var(inner), in_strip, strip, TailStrategy::GuardWithIf)
      .never_partition({axis_var(inner)});
  vectorize_rows(k, k.output(), in_strip);
  const Shape extents = with(k.shape(), inner, parts_of(columns, strip));
  const Halide::LoopLevel level =
      order_rows(k, {lane, in_strip}, {}, extents, joined(row_work(k, {}), {strip}));

  const Stage& stage = *with_wide_accumulator(k, reductions_in(k)[0]);
  const Halide::RDom& rows = stage.reduction.value().domain;
  const Halide::Var x = axis_var(innermost_axis(stage.type.shape).value());
  const Halide::RVar group("group");
  const Halide::RVar in_group("in_group");
  Halide::Func func = stage.func;
  vectorize_rows(k, func.compute_at(level), x);
  vectorize_rows(k, func.update(), x);
  std::vector<Halide::VarOrRVar> order{lane, in_group, x, group};
  for (int i = 1; i < rows.dimensions(); ++i) order.emplace_back(rows[i]);
  func.update()
      .split(rows[0], group, in_group, rows_at_once, TailStrategy::GuardWithIf)
      .reorder(order)
      .unroll(in_group);
}

}  // namespace

bool has_long_columns(const Kernel& k) {
  const std::vector<const Stage*> stages = reductions_in(k);
  return stages.size() == 1 &&
         k.shape()[innermost_axis(k.shape()).value()] % (4 * k.lanes()) == 0 &&
         !(4 - product(stages[0]->reduction.value().extents())).is_nonnegative();
}

void schedule_columns(Kernel& k, int width) {
  const int inner = innermost_axis(k.shape()).value();
  if (should_stream_rows(k, inner, width)) return stream_rows(k, inner);
  reduce_columns(k, swept_axes(k), inner, width, k.shape()[inner]);
}

bool try_short_rows(Kernel& k) {
  const Axes swept = swept_axes(k);
  const std::optional<int> across = axis_across_short_rows(k, swept);
  if (!across) return false;
  // A masked vector across rows would take code for each of its elements.
  const int rows = fit_width(k.lanes(), k.shape()[*across]);
  if (!k.trace().when(k.shape()[*across] - rows, Trace::Bits::same)) return false;
  reduce_columns(k, swept, *across, rows, rows);
  k.output().unroll(axis_var(k.rank() - 1));
  return true;
}

}  // namespace fusewright
