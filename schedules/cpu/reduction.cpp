// out[row, …] = f(combine over k of term[row, k], …)
//
//   task (parallel): some rows
//     row, or a block of short rows
//       store what several passes would compute
//       each reduction: a partial result in each lane, and then a tree over the lanes
//       sweep the row of the output, in vectors
//
// If the rows lie across memory or are very short, column_reduction.cpp gives each lane a row.
#include <algorithm>
#include <bit>
#include <ranges>

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/reduction.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/long_sums.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

constexpr int max_short_row = 256;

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

Shape row_work(Kernel& k, const Axes& swept) {
  Dim work = product(only(k.shape(), swept));
  for (const Stage* stage : reductions_in(k)) {
    work = max(work, product(stage->reduction.value().extents()));
  }
  return {work};
}

Halide::LoopLevel order_rows(Kernel& k, std::vector<Halide::VarOrRVar> within, const Axes& swept,
                             Shape extents, Shape work, int block) {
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
  const bool by_columns = has_total_for_each_column(k);
  const bool is_wide = k.isa() >= Isa::avx2 && !stages.empty() &&
                       (stages[0]->reduction.value().extents().back() - 256).is_nonnegative();
  const int width = k.lanes() * k.knob("vectors", is_wide || (by_columns && has_long_columns(k))
                                                      ? std::vector{4, 2, 1}
                                                      : std::vector{2, 1, 4});
  if (by_columns) return schedule_columns(k, width);
  if (try_short_rows(k)) return;
  const Axes swept = swept_axes(k);
  const Halide::LoopLevel row = split_blocks_of_rows(k, swept, width, rows_in_block(k, swept));
  if (!stages.empty() && runs_along_memory(*stages[0])) {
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
