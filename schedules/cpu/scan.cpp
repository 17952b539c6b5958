// out[line, t, column] = f(combine over the steps up to t of terms[line, step, column])
//
//   task (parallel): a block of lines, and a strip of columns
//     step
//       carry the totals on, in the L1 cache
//       run the epilogue on them, and store
//
// A scan along memory has one column. Its steps wait for each other, so a few lines take turns.
#include <fusewright/schedules/cpu/scan.h>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/carried.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// The total at step `t`, given the `last` one and the term for each step.
Expr next_total(const Scanned& scan, const Expr& t, const Expr& last,
                const std::function<Expr(const Expr&)>& term) {
  const DType dtype = scan.terms.dtype();
  const Expr total = ir::substitute(
      scan.combined,
      {ir::placeholder(dtype, Scanned::total_value), ir::placeholder(dtype, Scanned::next_value)},
      {ir::branch(t == 0, scan.identity, last), term(scan.exclusive ? Halide::max(t - 1, 0) : t)});
  return scan.exclusive ? ir::branch(t == 0, scan.identity, total) : total;
}

}  // namespace

bool try_scan(Kernel& k) {
  enum Loop : uint8_t { item, step, line, column, loop_count };
  constexpr int max_totals = 2048;
  constexpr int turns = 4;
  const Stage* stage = find_plain_scan(k);
  if (stage == nullptr || product(k.shape()) == 0) return false;
  const Scanned& scan = stage->scan.value();
  const Dim& length = k.shape()[scan.axis];
  const int x = std::max(innermost_axis(k.shape()).value_or(0), scan.axis);
  const bool is_along_memory = x == scan.axis;
  const Shape lines = with(with(k.shape(), x, 1), scan.axis, 1);
  const Dim columns = is_along_memory ? 1 : k.shape()[x];

  // The last block and the last strip may store some values a second time, so the result cannot
  // take the memory of an operand.
  const Dim strips = parts_of(columns, max_totals);
  const Dim strip = parts_of(columns, strips);
  const Dim neighbours = product(without(lines, axis_range(0, scan.axis)));
  const Dim block = is_along_memory
                        ? at_most(turns, parts_of(product(lines), parts_of(product(lines), turns)))
                        : max(min(max_totals / max(strip, 1), neighbours), 1);
  const Shape loops{parts_of(product(lines), block) * strips, length, block, strip};
  const auto element = [&](const Index& i, const Expr& t) {
    const Expr which = Halide::min(i[item] / strips * block + i[line], product(lines) - 1);
    const Expr first = Halide::min(i[item] % strips * strip, columns - strip);
    return with(with(unravel(which, lines), x, first + i[column]), scan.axis,
                scan.reverse ? Expr(length - 1) - t : t);
  };
  const auto next = [&](const Exprs& last, const Index& i) {
    return Exprs{next_total(scan, i[step], last[0],
                            [&](const Expr& t) { return scan.terms(element(i, t)); })};
  };

  Halide::LoopLevel step_level;
  Halide::LoopLevel item_level;
  Halide::Func totals =
      carried("totals", loop_count, {scan.identity.type()}, next, step_level, item_level);
  const LoopNest nest(loops, axis_range(0, loop_count));
  const Expr total = totals(halide_order(nest.index));
  Halide::Stage update = k.write(element(nest.index, nest[step]), {{stage, total}});
  use_in_every_iteration(k.output(), total);
  totals.bound_extent(axis_var(item), 1).bound_extent(axis_var(step), 1);
  totals.bound(axis_var(line), 0, block).bound(axis_var(column), 0, strip);
  if (is_along_memory) {
    totals.unroll(axis_var(line)).update().unroll(axis_var(line));
    update.unroll(nest[line]);
  } else {
    const int width = fit_width(k.lanes(), strip);
    const Halide::RVar lane("lane");
    vectorize_rows(totals, axis_var(column), width);
    vectorize_rows(totals.update(), axis_var(column), width);
    update.split(nest[column], nest[column], lane, width, Halide::TailStrategy::GuardWithIf)
        .vectorize(lane);
  }
  item_level.set({k.output(), parallelize(update, {nest[item]}, without(loops, {item}))});
  step_level.set({k.output(), nest[step]});
  return true;
}

}  // namespace fusewright
