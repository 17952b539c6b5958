// out[row, …] = f(combine over k of term[row, k], …)
//
//   task (parallel): some rows
//     row, or a block of short rows
//       store what several passes would compute
//       each reduction: a partial result in each lane, and then a tree over the lanes
//       sweep the row of the output, in vectors
//
// If the rows lie across memory, each lane has a row of its own instead.
#include <algorithm>
#include <bit>
#include <ranges>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/long_sums.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

constexpr int max_short_row = 256;

/// What one row costs: the longest reduction, or the sweep over the output.
Shape row_work(Kernel& k, const Axes& swept) {
  Dim work = product(only(k.shape(), swept));
  for (const Stage* stage : reductions_in(k)) {
    work = max(work, product(stage->reduction.value().extents()));
  }
  return {work};
}

/// Orders the output's loops as `within`, the swept axes, then the others, which run in parallel.
/// Their loops have the `extents`. Returns the level of a `block` of rows.
Halide::LoopLevel order_rows(Kernel& k, std::vector<Halide::VarOrRVar> within, const Axes& swept,
                             Shape extents, Shape work, int block = 1) {
  Halide::Func out = k.output();
  for (const int axis : std::views::reverse(swept)) within.emplace_back(axis_var(axis));
  std::vector<Halide::VarOrRVar> rows;
  const Axes kept = without(axis_range(0, k.rank()), swept);
  for (const int axis : std::views::reverse(kept)) rows.emplace_back(axis_var(axis));
  if (const std::optional<int> last = innermost_axis(only(k.shape(), kept)); last && block > 1) {
    const Halide::Var row = axis_var(kept[*last]);
    const Halide::Var in_block("in_block");
    out.split(row, row, in_block, block, TailStrategy::GuardWithIf).never_partition({in_block});
    within.emplace_back(in_block);
    work.emplace_back(min(extents[kept[*last]], block));
    extents[kept[*last]] = ceil_div(extents[kept[*last]], block);
  }
  if (within.size() + rows.size() > 1) out.reorder(joined(within, rows));
  return rows.empty() ? Halide::LoopLevel::root()
                      : Halide::LoopLevel(out, parallelize_axes(out, kept, extents, work));
}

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

/// For reductions across rows: each lane accumulates another column.
void reduce_columns(Kernel& k, const Axes& swept, int inner, int width) {
  const Halide::Var lane("lane");
  width = fit_width(width, k.shape()[inner]);
  vectorize_axis(k.output(), inner, k.shape()[inner], width);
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
    func.split(x, x, lane, width, TailStrategy::GuardWithIf).vectorize(lane);
    func.update()
        .split(x, x, lane, width, TailStrategy::GuardWithIf)
        .reorder(inside(lane, stage->reduction.value().domain))
        .vectorize(lane);
    const Reduction& reduction = stage->reduction.value();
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

Halide::LoopLevel split_blocks_of_rows(Kernel& k, const Axes& swept, int width, int block) {
  Axes sorted = normalize_axes({swept.begin(), swept.end()}, k.rank());
  std::ranges::sort(sorted);
  std::vector<Halide::VarOrRVar> within;
  if (const std::optional<int> last = innermost_axis(only(k.shape(), sorted))) {
    vectorize_axis(k.output(), sorted[*last], k.shape()[sorted[*last]], width);
    within.emplace_back(Halide::Var("lane"));
    unroll_if_choosing(k, sorted[*last], width);
  }
  return order_rows(k, within, sorted, k.shape(), row_work(k, sorted), block);
}

/// The passes over a short row wait for each other, and for their trees over the lanes. So each
/// pass takes a block of such rows, which do not.
int rows_in_block(Kernel& k, const Axes& swept) {
  const bool are_short = (max_short_row - row_work(k, swept)[0]).is_nonnegative();
  return are_short ? k.knob("block_rows", {8, 1}) : 1;
}

}  // namespace

Halide::LoopLevel split_rows(Kernel& k, const Axes& swept, int width) {
  return split_blocks_of_rows(k, swept, width, 1);
}

void reduce_across_lanes(Kernel& k, const Stage& stage, const Halide::LoopLevel& level, int width) {
  require(stage.reduction.has_value(), "stage {:?} is no reduction", stage.name);
  require(width > 0 && std::has_single_bit(static_cast<unsigned>(width)),
          "a reduction's width must be a power of two, not {}", width);
  const Reduction& reduction = stage.reduction.value();
  const Shape extents = reduction.extents();
  const Dim& length = extents.back();
  width = fit_width(width, length);

  const Halide::Var lane = axis_var(stage.type.rank());
  const Index at = axis_vars(stage.type.rank());
  const DType dtype = accumulator_type(k, stage, width);
  const auto lanes = [&](int count) {
    return TensorType{dtype, joined(stage.type.shape, {count})};
  };
  Tensor partial(fusewright::stage(stage.name + "_lanes"), lanes(width));
  partial.func()(halide_order(joined(at, {lane}))) = identity_of(reduction.combiner, dtype);
  // The lanes in use are an axis of the domain. Halide's bounds would not see a mask on them, and a
  // stage that is stored for this reduction would then be computed past its end.
  const auto accumulate = [&](const Dim& first, const Dim& vectors, const Dim& in_use,
                              const Dim& repeated = 0) {
    Index counts(extents.begin(), extents.end());
    counts.back() = vectors;
    const Halide::RDom loop = domain(halide_order(joined(counts, {in_use})));
    Index reduced = halide_order(variables_of(loop));
    reduced.pop_back();
    reduced.back() = reduced.back() * width + first + loop.x;
    const Index place = joined(at, {loop.x});
    Expr term = cast(dtype, reduction.term(at, reduced));
    if (repeated != 0)
      term = Halide::select(loop.x < repeated, identity_of(reduction.combiner, dtype), term);
    partial.func()(halide_order(place)) = combine(reduction.combiner, partial(place), term);
    const Halide::RVar used("used");
    last_update(partial.func())
        .split(loop.x, loop.x, used, width, TailStrategy::GuardWithIf)
        .vectorize(used);
  };
  accumulate(0, length / width, width);
  if (const Dim rest = length % width; rest != 0 && length.is_constant()) {
    // A masked update would send the partial results through memory.
    accumulate(length - width, 1, width, width - rest);
  } else if (rest != 0) {
    accumulate(length - rest, 1, rest);
  }

  std::vector<Tensor> steps{partial};
  for (int half = width / 2; half > 0; half /= 2) {
    const Tensor whole = steps.back();
    steps.push_back(compute(stage.name + "_half", lanes(half).shape, [&](const Index& i) {
      return combine(reduction.combiner, whole(i), whole(joined(at, {i.back() + half})));
    }));
  }
  const Tensor total = compute(stage.name + "_total", stage.type.shape, [&](const Index& i) {
    return cast(stage.type.dtype, steps.back()(joined(i, {0})));
  });
  total.func().compute_at(level);
  for (const Tensor& step : steps) {
    step.func()
        .compute_at(total.func(),
                    at.empty() ? Halide::Var::outermost() : axis_var(stage.type.rank() - 1))
        .bound(lane, 0, step.shape().back())
        .vectorize(lane);
  }
  k.replace(stage, total);
}

void schedule_reductions(Kernel& k) {
  const std::vector<const Stage*> stages = reductions_in(k);
  const bool is_wide = k.isa() >= Isa::avx2 && !stages.empty() &&
                       (stages[0]->reduction.value().extents().back() - 256).is_nonnegative();
  const Axes swept = swept_axes(k);
  const std::optional<int> inner = innermost_axis(k.shape());
  const auto along = [](const Stage* stage) { return runs_along_memory(*stage); };
  const bool by_columns = reduces_columns(k);
  // Each term of a column waits for the last, unless there are so few that columns overlap.
  const bool has_long_chains =
      by_columns && stages.size() == 1 && k.shape()[*inner] % (4 * k.lanes()) == 0 &&
      !(4 - product(stages[0]->reduction.value().extents())).is_nonnegative();
  const int width =
      k.lanes() *
      k.knob("vectors", is_wide || has_long_chains ? std::vector{4, 2, 1} : std::vector{2, 1, 4});
  if (by_columns && should_stream_rows(k, *inner, width)) return stream_rows(k, *inner);
  if (by_columns) return reduce_columns(k, swept, *inner, width);
  if (const std::optional<int> across = axis_across_short_rows(k, swept)) {
    reduce_columns(k, swept, *across, k.lanes());
    k.output().unroll(axis_var(k.rank() - 1));
    return;
  }
  const Halide::LoopLevel row = split_blocks_of_rows(k, swept, width, rows_in_block(k, swept));
  if (!stages.empty() && along(stages[0])) {
    std::vector<Expr> passes;
    passes.reserve(stages.size());
    for (const Stage* stage : stages) {
      passes.push_back(stage->reduction.value().term(axis_vars(stage->type.rank())));
    }
    // All results are stored in one pass.
    Expr all = literal(DType::boolean, 1);
    for (const Tensor& result : k.results()) {
      all = all && cast(DType::boolean, result(axis_vars(k.rank())));
    }
    const Expr walks = ir::expand(stages[0]->reduction.value().terms(
        axis_vars(static_cast<int>(stages[0]->reduction.value().terms.shape().size()))));
    const Shape& shape = stages[0]->reduction.value().terms.shape();
    Halide::Func busiest = k.output();
    for (const Stage* shared : shared_stages(k, joined(passes, {all}), shape)) {
      busiest = shared->func;
      const int last = shared->type.rank() - 1;
      // A vector can be shifted inwards only along an axis that is computed whole.
      if (stages[0]->reduction.value().axes.back() == last) {
        vectorize_axis(busiest.compute_at(row), last, shape.back(), width);
      } else {
        vectorize_rows(busiest.compute_at(row), axis_var(last), fit_width(width, shape.back()));
      }
    }
    if (shape == k.shape()) {
      // Only the first pass over a row reads memory, which would idle during the others.
      const Dim length = product(stages[0]->reduction.value().extents());
      prefetch_ahead(k, busiest, walks, shape, width, length + 1024);
    }
  }
  for (const Stage* stage : stages) {
    // Without its epilogue, one over short rows would go by columns, and add in this order.
    if (has_short_rows(stage->reduction.value()) && innermost_axis(stage->type.shape)) {
      Halide::Func(with_wide_accumulator(k, stage)->func).compute_at(row);
    } else {
      reduce_across_lanes(k, *stage, row, width);
    }
  }
}

}  // namespace fusewright
