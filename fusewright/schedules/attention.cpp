// The second product's loop nest drives. Its row factor is made, a tile of rows at a time, from a
// strip of the first product that stays in the cache:
//
//   task: pack the keys and the values of one matrix
//     row tile: the strip of scores, in register tiles
//       row: each reduction, then the row of weights
//       column tile: weights times values

#include <fusewright/dsl/math.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

/// `first`, read from strips that are computed at the row tiles of `loops`.
Tensor in_strips(Kernel& k, const Stage& first, const ProductLoops& loops) {
  const Contraction form = as_contraction(first).value();
  const int batch = first.type.rank() - 2;
  const Axes matrix = axis_range(0, batch);
  const Shape matrices = only(first.type.shape, matrix);
  const Dim& rows = first.type.shape[batch];
  const Dim& columns = first.type.shape[batch + 1];
  const Dim depth = first.reduction.value().extents()[0];
  const int lanes = k.lanes(first.type.dtype);
  const int width = lanes * k.knob("score_vectors", {2, 1, 4});
  const Dim tiles = ceil_div(columns, width);

  const Tensor keys = compute("keys", joined(matrices, {tiles, depth, width}), [&](const Index& i) {
    const Expr column = Halide::min(i[batch] * width + i[batch + 2], columns - 1);
    return form.factors(first, joined(only(i, matrix), {0, column}), {i[batch + 1]}).second;
  });
  keys.func().compute_at(loops.task).bound(axis_var(batch), 0, tiles);
  vectorize_rows(k, keys.func().bound(axis_var(batch + 2), 0, width), axis_var(batch + 2));
  const Tensor queries = compute("queries", joined(matrices, {rows, depth}), [&](const Index& i) {
    return form.factors(first, with(i, batch + 1, 0), {i[batch + 1]}).first;
  });
  vectorize_rows(k, queries.func().compute_at(loops.row_tile), axis_var(batch + 1));

  // [matrix…, row tile, row, column tile, column], so that a row of the strip is contiguous.
  const Shape shape = joined(matrices, {ceil_div(rows, loops.height), loops.height, tiles, width});
  const Index i = axis_vars(batch + 4);
  const Halide::Var row = axis_var(batch + 1);
  const Halide::Var tile = axis_var(batch + 2);
  const Halide::Var column = axis_var(batch + 3);
  const Halide::RDom d = domain({depth});
  const Tensor sums(stage("score_sums"), {first.type.dtype, shape});
  const Expr line = Halide::min(i[batch] * loops.height + row, rows - 1);
  sums.func()(halide_order(i)) = literal(first.type.dtype, 0);
  sums.func()(halide_order(i)) =
      mul_add(queries(joined(only(i, matrix), {line, d.x})),
              keys(joined(only(i, matrix), {tile, d.x, column})), sums(i));
  const Tensor strip =
      compute("scores", shape, [&](const Index& j) { return may_be_nan(sums(j)); });

  strip.func().compute_at(loops.row_tile).bound(tile, 0, tiles).reorder(column, row, tile);
  sums.func().compute_at(strip.func(), tile).update().reorder(column, row, d.x);
  for (Halide::Func func : {strip.func(), sums.func()}) {
    func.bound(row, 0, loops.height).bound(column, 0, width);
  }
  for (Halide::Stage loop :
       {Halide::Stage(strip.func()), Halide::Stage(sums.func()), sums.func().update()}) {
    vectorize_rows(k, loop, column);
    loop.unroll(column).unroll(row);
  }
  return compute("score", first.type.shape, [&](const Index& j) {
    const Expr& m = j[batch];
    const Expr& n = j[batch + 1];
    return strip(
        joined(only(j, matrix), {m / loops.height, m % loops.height, n / width, n % width}));
  });
}

}  // namespace

void schedule_attention(Kernel& k) {
  std::vector<const Stage*> products;
  std::vector<const Stage*> reductions;
  std::vector<Expr> passes;
  for (const Stage& stage : k.trace().stages) {
    if (!stage.reduction) continue;
    const bool multiplies = stage.owner->access.family == Family::contraction;
    if (!multiplies || !products.empty()) {
      passes.push_back(stage.reduction->term(axis_vars(stage.type.rank())));
    }
    (multiplies ? products : reductions).push_back(&stage);
  }
  ensure(products.size() == 2, "attention has two products");
  const int rank = k.rank();

  Halide::LoopLevel row;
  keep_shared_rows(k, passes, products[0]->type.shape, row);
  const ProductLoops loops = schedule_products(
      k, {products[1]}, {rank - 1, axis_range(0, rank - 2), {rank - 2}}, {.rows_once = true});
  row.set(loops.row);
  for (const Stage* stage : reductions) reduce_across_lanes(k, *stage, row, k.lanes());
  k.replace(*products[0], in_strips(k, *products[0], loops));
}

}  // namespace fusewright
