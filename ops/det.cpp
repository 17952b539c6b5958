#include <fusewright/dsl/control.h>
#include <fusewright/ops/ids.h>
#include <fusewright/ops/ops.h>

namespace fusewright {

// This is Gaussian elimination with partial pivoting. Step k clears column k below the diagonal.
Value det(Value x) {
  require(x.rank() >= 2 && is_float(x.dtype()), "det takes matrices of floats, not {}", x.type());
  Graph& graph = x.graph();
  const Dim n = x.shape().back();
  const Dim excess = x.shape()[x.rank() - 2] - n;
  graph.add_guard({min(excess, -excess), fmt::format("{} is not square", x.shape())});
  const Shape batch = only(x.shape(), axis_range(0, x.rank() - 2));
  const Value matrices = reshape(widen(x), {product(batch), n, n});
  const Value one = scalar_like(matrices, 1);
  const Value zero = scalar_like(matrices, 0);

  const auto eliminate = [&](const Dim& step, const Values& state) {
    const Value row = reshape(arange(graph, n), {1, n, 1});
    const Value k = scalar(graph, step);
    const Value best = argmax(where(less(row, k), -one, abs(slice(state[0], 2, step, 1))), 1, true);
    const Value source = where(equal(row, k), best, where(equal(row, best), k, row));
    const Value a = gather_in_bounds(state[0], broadcast_to(source, matrices.shape()), 1);
    const Value pivot_row = slice(a, 1, step, 1);
    const Value pivot = slice(pivot_row, 2, step, 1);
    const Value is_kept = logical_or(less_equal(row, k), equal(pivot, zero));
    return LoopValues{{where(is_kept, a, a - slice(a, 2, step, 1) / pivot * pivot_row),
                       state[1] * where(equal(best, k), pivot, -pivot)}};
  };
  const Values initial{matrices, broadcast_to(one, {product(batch), 1, 1})};
  return cast(reshape(loop(graph, {n}, initial, eliminate).state[1], batch), x.dtype());
}

}  // namespace fusewright
