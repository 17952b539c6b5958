// Selections whose sizes depend on the data. An op cannot measure a size, so these are functions
// that add several nodes.
#include <fusewright/dsl/control.h>
#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

/// The order of the rows of a matrix: a stable sort by each column, from the last to the first.
Value lexicographic_order(Value rows) {
  const Dim count = rows.shape()[0];
  const Dim width = rows.shape()[1];
  if (width == 1) return sort(reshape(rows, {count})).positions;
  const auto by_column = [&](const Dim& step, const Values& order) {
    const Value column = reshape(slice(rows, 1, width - 1 - step, 1), {count});
    return LoopValues{
        {gather_in_bounds(order[0], sort(gather_in_bounds(column, order[0])).positions)}};
  };
  return loop(rows.graph(), {width}, {arange(rows.graph(), count)}, by_column).state[0];
}

Value inverse_permutation(Value order) {
  return scatter_in_bounds(order, order, arange(order.graph(), order.shape()[0]));
}

}  // namespace

Value true_positions(Value mask) {
  Graph& graph = mask.graph();
  const Value ones = cast(mask, DType::i64);
  const Value total = sum(ones);
  graph.set_label(total, "count of " + mask.label());
  const Dim count = measure_extent(total);
  // The false elements all go to one place past the end.
  const Value places = where(mask, cumsum(ones, 0) - ones, total);
  const Value room = broadcast_to(scalar(graph, 0), {count + 1});
  return slice(scatter_in_bounds(room, places, arange(graph, mask.shape()[0])), 0, 0, count);
}

Unique unique(Value x, int axis, bool sorted) {
  Graph& graph = x.graph();
  axis = normalize_axis(axis, x.rank());
  const Dim count = x.shape()[axis];
  const Value numbers = x.dtype() == DType::boolean ? cast(x, DType::u8) : x;
  const Value rows =
      reshape(moveaxis(numbers, axis, 0), {count, product(without(x.shape(), {axis}))});
  const Value order = lexicographic_order(rows);

  const Value place = arange(graph, count);
  const Value zero = scalar(graph, 0);
  const Value row = gather(rows, order);
  const Value before = gather(rows, gather_in_bounds(order, maximum(place - 1, zero)));
  // As in NumPy, all NaNs are one value.
  const Value same = is_float(x.dtype())
                         ? logical_or(equal(row, before), logical_and(isnan(row), isnan(before)))
                         : equal(row, before);
  const Value changes = sum(cast(logical_not(same), DType::i64), {1});
  const Value is_new = logical_or(equal(place, zero), greater(changes, zero));

  const Value starts = true_positions(is_new);
  const Value ends = slice(concat({starts, extents(graph, {count})}, 0), 0, 1, starts.shape()[0]);
  Value first = gather_in_bounds(order, starts);
  Value counts = ends - starts;
  Value inverse = scatter_in_bounds(order, order, cumsum(cast(is_new, DType::i64), 0) - 1);
  if (!sorted) {
    const auto [ascending, was] = sort(first);
    first = ascending;
    counts = gather_in_bounds(counts, was);
    inverse = gather_in_bounds(inverse_permutation(was), inverse);
  }
  return {gather(x, first, axis), first, inverse, counts};
}

}  // namespace fusewright
