#include <fusewright/schedules/cpu/query_blocks.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {

// The most that a block of floats has on any instruction set, so that all of them share the
// weights.
constexpr int max_block_queries = 32;

/// Whether `axis` of a stage runs along the rows of something that it reads.
static bool lies_along(const Tensor& stage, int axis) {
  return reads_along(ir::expand(stage.func().value()), axis_var(axis));
}

std::pair<Expr, Expr> factors(const Stage& product, const Index& row, const Expr& column,
                              const Expr& depth) {
  return as_contraction(product).value().factors(product, joined(row, {column}), {depth});
}

QueryBlocks::QueryBlocks(Kernel& k, const Stage& first, const Stage& second)
    : k_(k),
      first_(first),
      second_(second),
      matrices_(only(k.shape(), axis_range(0, k.rank() - 2))),
      queries_(k.shape()[k.rank() - 2]),
      keys_(first.type.shape.back()),
      depth_(first.reduction.value().extents()[0]),
      columns_(k.shape().back()),
      lanes_(k.lanes(first.type.dtype)),
      vectors_(at_most(k.knob("query_vectors", {2, 1}), ceil_div(queries_, lanes_))),
      height_(k.knob("tile_rows", k.isa() >= Isa::avx512             ? std::vector{8, 4}
                                  : (columns_ - 24).is_nonnegative() ? std::vector{6, 4}
                                                                     : std::vector{4, 6})),
      column_height_(height_for(columns_)) {
  // Each chunk stages its keys again, so queries are split only as far as the threads need.
  const Dim blocks = ceil_div(queries_, vectors_ * lanes_);
  const Dim chunk_blocks =
      blocks == 1 ? 1 : parts_of(blocks, parts_of(wanted_tasks(k), product(matrices_)));
  outer_ = {product(matrices_), parts_of(blocks, chunk_blocks), chunk_blocks};
}

Expr QueryBlocks::first_query_at(const Index& i) const {
  return (i[chunk] * outer_[block] + i[block]) * (vectors_ * lanes_);
}

Index QueryBlocks::row_at(const Index& i) const {
  const Expr query = first_query_at(i) + i[vector] * lanes_ + i[lane];
  return joined(unravel(i[matrix], matrices_), {Halide::min(query, queries_ - 1)});
}

Tensor QueryBlocks::staged_queries() const {
  Tensor queries = compute("queries", tile_shape(depth_), [&](const Index& i) {
    return factors(first_, row_at(i), 0, i[position]).first;
  });
  queries.func().compute_at(block_).reorder_storage(axis_var(lane), axis_var(position),
                                                    axis_var(vector));
  if (lies_along(queries, lane) && !lies_along(queries, position)) {
    place(queries, block_);
  } else {
    transpose_in_registers(k_, queries, position);
  }
  return queries;
}

Tensor QueryBlocks::staged(const std::string& name, const Dim& width, const Body& body) const {
  Tensor rows = compute(name, {outer_[matrix], keys_, width}, body);
  Halide::Func func = rows.func().compute_at(task_).bound(axis_var(2), 0, width);
  // Its elements are broadcast one at a time, so it may keep the order that they have in memory.
  const int inner = lies_along(rows, 1) && !lies_along(rows, 2) ? 1 : 2;
  if (inner == 1) func.reorder_storage(axis_var(1), axis_var(2)).reorder(axis_var(1), axis_var(2));
  vectorize_rows(k_, func, axis_var(inner));
  return rows;
}

Tensor QueryBlocks::staged_keys() const {
  return staged("keys", depth_, [&](const Index& i) {
    const Index row = joined(unravel(i[0], matrices_), {0});
    return factors(first_, row, Halide::min(i[1], keys_ - 1), i[2]).second;
  });
}

Tensor QueryBlocks::staged_values() const {
  return staged("values", columns_, [&](const Index& i) {
    const Index row = joined(unravel(i[0], matrices_), {0});
    return factors(second_, row, i[2], i[1]).second;
  });
}

Expr QueryBlocks::with_dense_operands(Expr value, const Index& i,
                                      const KeyBlock& keys_at_hand) const {
  const Expr query = ir::expand(row_at(i).back());
  for (const ir::Read& read : ir::reads_in(value)) {
    const int keys = static_cast<int>(read.index.size()) - 1;
    if (!read.from_buffer || keys < 1 || !ir::same_index({read.index[keys - 1]}, {query})) continue;
    const Tensor source = k_.trace().arguments.at(read.source);
    const Index batch = only(read.index, axis_range(0, keys - 1));
    const auto is_of_matrix = [&](const Expr& coordinate) {
      return ir::reads_in(coordinate).empty() &&
             without(axes_in(coordinate, lane + 2), {matrix}).empty();
    };
    if (source.extent(keys) != keys_ || !std::ranges::all_of(batch, is_of_matrix)) continue;
    Expr dense;
    if (k_.is_constant(source) && queries_.is_constant() &&
        vectors_ * lanes_ <= max_block_queries) {
      const Shape shape =
          joined(only(source.shape(), axis_range(0, keys - 1)),
                 {keys_, ceil_div(queries_, max_block_queries) * max_block_queries});
      if (!transposed_.contains(read.source)) {
        transposed_.emplace(
            read.source, k_.precompute(compute("transposed", shape, [&](const Index& j) {
              return source(
                  with(with(j, keys, j[keys - 1]), keys - 1, Halide::min(j[keys], queries_ - 1)));
            })));
      }
      const Expr first = Halide::min(first_query_at(i), shape.back() - vectors_ * lanes_);
      dense = transposed_.at(read.source)(
          joined(batch, {read.index[keys], first + i[vector] * lanes_ + i[lane]}));
    } else {
      // The last block of keys is shifted inwards.
      const auto& [level, size, number, own_key] = keys_at_hand;
      if (size != keys_ && !ir::same_index({read.index[keys]}, {ir::expand(own_key)})) continue;
      const auto first_key = [&](const Expr& which) {
        return Halide::min(which * size, keys_ - size);
      };
      const Shape shape = joined(outer_, {parts_of(keys_, size), size, vectors_, lanes_});
      const Tensor tile = compute("transposed", shape, [&](const Index& j) {
        const Expr key = first_key(j[position]) + j[position + 1];
        return source(joined(batch, {row_at(without(j, {position})).back(), key}));
      });
      tile.func().compute_at(level).reorder_storage(axis_var(lane + 1), axis_var(position + 1),
                                                    axis_var(vector + 1));
      transpose_in_registers(k_, tile, position + 1);
      // A block is rounded up to whole register tiles.
      const Expr in_tile = Halide::min(read.index[keys] - first_key(number), size - 1);
      Index at = with(i, position, ir::promise_within(in_tile, size - 1));
      at.insert(at.begin() + position, number);
      dense = tile(at);
    }
    value = ir::replace(value, ir::expand(source(read.index)), ir::expand(dense));
  }
  return value;
}

Expr QueryBlocks::column_at(const Expr& position) const {
  return columns_ % column_height_ == 0 ? position : Halide::min(position, columns_ - 1);
}

Expr QueryBlocks::fetching_next_matrix(const Index& i, Expr value) const {
  const Expr row = first_query_at(i) + i[vector] * lanes_ + i[position] % lanes_;
  const Expr start = i[position] / lanes_ * lanes_;
  const Index next = unravel(i[matrix] + 1, matrices_);
  const Expr along = ir::placeholder(DType::i32, "along");
  for (const Expr& operand : {factors(first_, joined(next, {row}), 0, along).first,
                              factors(first_, joined(next, {0}), row, along).second,
                              factors(second_, joined(next, {0}), along, row).second}) {
    value = prefetch_runs(k_, operand, along, start, value);
  }
  return prefetch_epilogue(k_, joined(next, {row, start}), value);
}

int QueryBlocks::height_for(const Dim& positions) const {
  std::vector heights{height_};
  while ((heights.back() - 1) * vectors_ > sums_in_flight) heights.push_back(heights.back() - 1);
  return by_waste(heights, positions, 20)[0];
}

void QueryBlocks::place(const Tensor& tile, const Halide::LoopLevel& level) const {
  const Halide::Var vectors = axis_var(tile.rank() - 2);
  const Halide::Var lanes = axis_var(tile.rank() - 1);
  tile.func().compute_at(level).bound(vectors, 0, vectors_).bound(lanes, 0, lanes_);
  tile.func().vectorize(lanes, lanes_).unroll(vectors);
}

void QueryBlocks::place_interleaved(const Tensor& tile, const Halide::LoopLevel& level) const {
  const int last = tile.rank() - 1;
  Halide::Func func = tile.func().compute_at(level);
  func.bound(axis_var(last - 1), 0, vectors_).bound(axis_var(last), 0, lanes_);
  func.vectorize(axis_var(last)).vectorize(axis_var(last - 1));
  func.vectorize(axis_var(last - 2), 4 / vectors_, Halide::TailStrategy::RoundUp);
}

void QueryBlocks::store(const Body& attended) {
  const Dim across = ceil_div(columns_, lanes_);
  const Shape shape = joined(outer_, {across, vectors_, lanes_, lanes_});
  const Tensor turned = compute("turned", shape, [&](const Index& i) {
    const Expr column = Halide::min(i[position] * lanes_ + i.back(), columns_ - 1);
    return attended(with(only(i, axis_range(0, lane + 1)), position, column));
  });
  transpose_in_registers(k_, turned, lane);
  turned.func().compute_at(block_).bound(axis_var(vector), 0, vectors_);

  // Outermost first: matrix, chunk, block, vector, lane, vector of columns, column.
  const Shape extents = joined(outer_, {vectors_, lanes_, across, lanes_});
  Halide::RDom loops = domain(halide_order({extents.begin(), extents.end()}));
  const Index i = only(halide_order(variables_of(loops)), {0, 1, 2, 5, 3, 4, 6});
  const Expr query = first_query_at(i) + i[vector] * lanes_ + i[lane];
  const Expr column = i[position] * lanes_ + i.back();
  loops.where(first_query_at(i) < queries_);
  loops.where(query < queries_);
  if (columns_ % lanes_ != 0) loops.where(column < columns_);

  const Index at = joined(unravel(i[matrix], matrices_), {query, column});
  Halide::Stage update = k_.write(at, {{&second_, turned(i)}});
  update.vectorize(loops[0]).never_partition_all();
  const Shape work{outer_[block], vectors_, keys_, columns_};
  task_.set({k_.output(), parallelize(update, {loops[5], loops[6]}, work, task_grain / 8)});
  block_.set({k_.output(), loops[4]});
}

}  // namespace fusewright
