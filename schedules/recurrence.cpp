// Sweeps, for CPUs and GPUs. A lane of a CPU's vector, or a thread of a GPU, has one row:
//
//   for each vector of rows (parallel), or each thread:
//     for each step:
//       state = step(state), for all of the inner axes, in registers
//       the reductions over those axes; the epilogue; store
//
// If the results read only the last state, the last line follows the loop.
#include <algorithm>

#include <fusewright/dsl/analysis/sweep.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/carried.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

constexpr int max_unrolled = 32;
constexpr int max_gpu_state = 256;
constexpr int prefetched_steps = 8;

bool is_at_most(const Shape& shape, int elements) {
  return is_constant(shape) && product(shape).value() <= elements;
}

/// Its stages have the axes [item, step, inner…, lane]. On a GPU an item is a block, and a lane is
/// a thread.
class SweepLoops {
 public:
  /// Gives the index of the results for an item and a lane, with 0 along the axis of the steps.
  using Locate = std::function<Index(const Expr& item, const Expr& lane)>;

  /// `width` is that of a CPU's vector, or 0 on a GPU.
  SweepLoops(Kernel& k, const Sweep& sweep, Locate locate, int width)
      : k_(k),
        sweep_(sweep),
        locate_(std::move(locate)),
        width_(width),
        rank_(3 + static_cast<int>(sweep.inner.size())) {}

  [[nodiscard]] Dim steps() const { return sweep_.time ? k_.shape()[*sweep_.time] : 1; }

  /// Writes the output at `here`, which is [item, step, lane]. `step` is the level of that loop,
  /// and `row` one just outside it.
  Halide::Stage write(const Index& here, const Halide::LoopLevel& step,
                      const Halide::LoopLevel& row) {
    state_ = sweep_.time ? running_state(step, row) : final_state(step);
    place(state_, true);
    for (const Stage* stage : sweep_.reductions) totals_[stage] = reduced(*stage).compute_at(step);
    std::vector<Expr> values;
    for (const Tensor& result : k_.results())
      values.push_back(from_state(result(element(here)), here, Index(sweep_.inner.size(), 0)));
    Halide::Stage update = k_.write_values(element(here), values);
    if (sweep_.time && product(sweep_.inner) != 0) {
      const Index first =
          joined(joined(Index{here[0], here[1]}, Index(sweep_.inner.size(), 0)), {here[2]});
      use_in_every_iteration(k_.output(), fields_of(state_, first)[0]);
    }
    return update;
  }

 private:
  [[nodiscard]] Index inner_of(const Index& i) const { return only(i, axis_range(2, rank_ - 1)); }

  [[nodiscard]] Index element(const Index& i) const {
    const Index at = locate_(i[0], i.back());
    return sweep_.time ? with(at, *sweep_.time, sweep_.update.time_of(i[1])) : at;
  }

  /// The index of the author's stage that an index of the state stands for.
  [[nodiscard]] Index in_stage(const Index& i) const {
    const Index values = joined(element(i), inner_of(i));
    Index at = sweep_.index;
    for (Expr& coordinate : at)
      coordinate = ir::substitute(coordinate, axis_vars(static_cast<int>(values.size())), values);
    return at;
  }

  /// Steps are often a page apart in memory, where the CPU does not see the next coming.
  [[nodiscard]] Exprs advance(const Exprs& last, const Index& i, const Index& step) const {
    Exprs fields = sweep_.update.after(last, in_stage(i), step);
    if (width_ == 0 || step.size() != 1) return fields;
    Index first = i;
    std::fill(first.begin() + 2, first.end() - 1, 0);
    const Expr ahead =
        ir::expand(sweep_.update.next(last, in_stage(first), {step[0] + prefetched_steps})[0]);
    const std::string counter = ir::as_variable(step[0]);
    const auto is_data = [](const Expr& coordinate) { return !ir::reads_in(coordinate).empty(); };
    for (const ir::Read& read : ir::reads_in(ahead)) {
      const auto moves = [&](const Expr& each) { return ir::variables_in(each).contains(counter); };
      if (may_be_large(k_, read) && std::ranges::any_of(read.index, moves) &&
          std::ranges::none_of(read.index, is_data)) {
        fields[0] = with_prefetch(k_, read, 0, fields[0]);
      }
    }
    return fields;
  }

  [[nodiscard]] Halide::Func running_state(const Halide::LoopLevel& step,
                                           const Halide::LoopLevel& row) const {
    const auto next = [&](const Exprs& last, const Index& i) { return advance(last, i, {i[1]}); };
    return carried("state", rank_, sweep_.stage->func.types(), next, step, row);
  }

  [[nodiscard]] Halide::Func final_state(const Halide::LoopLevel& level) {
    const Index i = axis_vars(rank_);
    Halide::Func state = stage("state");
    state(halide_order(i)) = Halide::Tuple(sweep_.update.first(in_stage(i)));
    const Halide::RDom steps = domain(sweep_.update.extents());
    Exprs fields = advance(fields_of(state, i), i, variables_of(steps));
    fields[0] = ir::depending_on(steps.x, fields[0]);
    state(halide_order(i)) = Halide::Tuple(fields);
    std::vector<Halide::VarOrRVar> order;
    for (int axis = rank_ - 1; axis > 1; --axis) order.emplace_back(axis_var(axis));
    for (int loop = 0; loop < steps.dimensions(); ++loop) order.emplace_back(steps[loop]);
    state.compute_at(level).update().reorder(order);
    return state;
  }

  [[nodiscard]] Halide::Func reduced(const Stage& stage) const {
    const Reduction& reduction = stage.reduction.value();
    const Index i = axis_vars(3);
    const Halide::RDom loops = domain(halide_order({sweep_.inner.begin(), sweep_.inner.end()}));
    const Index inner = halide_order(variables_of(loops));
    Halide::Func total = fusewright::stage(stage.name + "_in_step");
    total(halide_order(i)) = identity_of(reduction.combiner, stage.type.dtype);
    total(halide_order(i)) = combine(reduction.combiner, total(halide_order(i)),
                                     from_state(reduction.term(element(i), inner), i, inner));
    total.update().reorder(inside(axis_var(2), loops));
    for (int loop = 0; loop < loops.dimensions() && is_at_most(sweep_.inner, max_unrolled); ++loop)
      total.update().unroll(loops[loop]);
    place(total, false);
    return total;
  }

  /// `value`, which is for the element at `i`, from the state and the totals.
  [[nodiscard]] Expr from_state(const Expr& value, const Index& i, const Index& inner) const {
    return ir::expand(value, [&](const ir::Read& read) {
      const Stage* source = k_.trace().find_stage(read.source);
      if (totals_.contains(source)) return Expr(totals_.at(source)(halide_order(i)));
      if (source != sweep_.stage) return Expr();
      return fields_of(state_, joined(joined(Index{i[0], i[1]}, inner), {i[2]}))[read.field];
    });
  }

  void place(Halide::Func func, bool has_inner) const {
    const Halide::Var lane = axis_var(func.dimensions() - 1);
    func.bound_extent(axis_var(0), 1).bound_extent(axis_var(1), 1);
    width_ == 0 ? func.bound_extent(lane, 1) : func.bound(lane, 0, width_);
    for (Halide::Stage stage : {Halide::Stage(func), func.update()}) {
      if (width_ > 1) stage.vectorize(lane);
      for (int axis = 2; has_inner && axis < rank_ - 1; ++axis) {
        func.bound(axis_var(axis), 0, sweep_.inner[axis - 2]);
        if (is_at_most(sweep_.inner, max_unrolled) && product(sweep_.inner) != 0)
          stage.unroll(axis_var(axis));
      }
    }
  }

  Kernel& k_;
  const Sweep& sweep_;
  Locate locate_;
  int width_, rank_;
  Halide::Func state_;
  std::map<const Stage*, Halide::Func> totals_;
};

std::optional<Sweep> sweep_of(const Kernel& k) {
  const std::variant<Sweep, std::string> found = find_sweep(k.trace(), k.results());
  const Sweep* sweep = std::get_if<Sweep>(&found);
  return sweep != nullptr ? std::optional(*sweep) : std::nullopt;
}

Shape rows_of(const Kernel& k, const Sweep& sweep) {
  return sweep.time ? with(k.shape(), *sweep.time, 1) : k.shape();
}

}  // namespace

bool try_recurrence(Kernel& k) {
  const std::optional<Sweep> sweep = sweep_of(k);
  if (!sweep) return false;
  Shape rows = rows_of(k, *sweep);
  const std::optional<int> axis = innermost_axis(rows);
  const Dim extent = axis ? rows[*axis] : 1;
  // Each step waits for the last, so a small state needs several vectors to keep the CPU busy.
  const bool is_small = is_at_most(joined(sweep->inner, {sweep->stage->func.outputs()}), 4);
  const int vectors = k.knob("vectors", is_small ? std::vector{2, 4, 1} : std::vector{1, 2, 4});
  int width = fit_width(vectors * k.lanes(), extent);
  k.trace().allow_predicates(1);
  if (!k.trace().when(extent - width)) width = 1;
  if (axis) rows[*axis] = ceil_div(extent, width);

  // The last vector overlaps the one before, and stores the same values there.
  const auto locate = [&](const Expr& item, const Expr& lane) {
    Index at = unravel(item, rows);
    if (axis) at[*axis] = Halide::min(at[*axis] * width, extent - width) + lane;
    return at;
  };
  SweepLoops loops(k, *sweep, locate, width);
  const Halide::RDom all = domain({width, loops.steps(), product(rows)});
  Halide::LoopLevel step;
  Halide::LoopLevel row;
  Halide::Stage update = loops.write({all.z, all.y, all.x}, step, row);
  if (width > 1) update.vectorize(all.x);
  const Shape work = joined(sweep->inner, {width, sweep->time ? loops.steps() : 64});
  row.set({k.output(), parallelize(update, {all.z}, work)});
  step.set({k.output(), all.y});
  return true;
}

bool gpu::try_recurrence(Kernel& k) {
  const std::optional<Sweep> sweep = sweep_of(k);
  if (!sweep || !is_at_most(sweep->inner, max_gpu_state)) return false;
  // Small blocks spread few rows over more multiprocessors.
  const int threads = k.knob("block_threads", {64, 128, 256});
  const Items rows(rows_of(k, *sweep), threads);
  SweepLoops loops(
      k, *sweep, [&](const Expr& block, const Expr& thread) { return rows.at(block, thread); }, 0);
  Halide::RDom all = domain({loops.steps(), 1, threads, rows.loop_extent()});
  all.where(rows.exists(all.w, all.z));
  Halide::LoopLevel step;
  Halide::LoopLevel row;
  loops.write({all.w, all.x, all.z}, step, row).gpu_threads(all.z).gpu_blocks(all.w);
  row.set({k.output(), all.y});
  step.set({k.output(), all.x});
  return true;
}

}  // namespace fusewright
