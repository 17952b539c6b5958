// The queries lie in the lanes of the vectors, and keys and values are broadcast. So nothing is
// reduced across lanes, and only the queries and the results are transposed.
//
//   task (parallel): one matrix of the batch, one chunk of its blocks of queries
//     stage the keys and the values
//     block: the strip of scores, in register tiles; each reduction; the strip of weights;
//            weights times values, in register tiles; the epilogue
#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/decode_attention.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// The axes of a strip. `position` is a key, or a column of the result.
enum Axis : uint8_t { matrix, chunk, block, position, vector, lane };

class AttentionLoops {
 public:
  AttentionLoops(Kernel& k, const Stage& first, const Stage& second)
      : k_(k),
        first_(first),
        second_(second),
        matrices_(only(k.shape(), axis_range(0, k.rank() - 2))),
        queries_(k.shape()[k.rank() - 2]),
        keys_(first.type.shape.back()),
        lanes_(k.lanes(first.type.dtype)),
        vectors_(at_most(k.knob("query_vectors", {2, 1}), ceil_div(queries_, lanes_))),
        height_(
            k.knob("tile_rows", k.isa() >= Isa::avx512 ? std::vector{8, 4} : std::vector{4, 6})) {
    // Each chunk stages its keys again, so queries are split only as far as the threads need.
    const Dim blocks = ceil_div(queries_, vectors_ * lanes_);
    const Dim chunk_blocks =
        blocks == 1 ? 1 : parts_of(blocks, parts_of(wanted_tasks(k), product(matrices_)));
    outer_ = {product(matrices_), parts_of(blocks, chunk_blocks), chunk_blocks};
  }

  void schedule(const std::vector<const Stage*>& middle) {
    strips_.emplace(&first_, scores());
    const Stage* first_reader = nullptr;
    for (const Stage* stage : middle) {
      strips_.emplace(stage, stage->reduction ? reduced(*stage) : kept(*stage));
      if (first_reader == nullptr && reads_of_scores_ > 0) first_reader = stage;
    }
    store(attended());

    // Scores that only a scale or a mask reads need no strip of their own.
    Halide::Func scores = strips_.at(&first_).func();
    if (first_reader == nullptr || first_reader->reduction || reads_of_scores_ != 1) {
      scores.compute_at(block_);
      return;
    }
    Halide::Func masked = strips_.at(first_reader).func();
    const Halide::Var tile("tile");
    masked.split(axis_var(position), tile, axis_var(position), height_,
                 Halide::TailStrategy::GuardWithIf);
    scores.compute_at(masked, tile).bound_extent(axis_var(position), height_);
  }

 private:
  [[nodiscard]] Expr first_query_at(const Index& i) const {
    return (i[chunk] * outer_[block] + i[block]) * (vectors_ * lanes_);
  }

  /// The row of the scores that a lane holds. Spare lanes repeat the last.
  [[nodiscard]] Index row_at(const Index& i) const {
    const Expr query = first_query_at(i) + i[vector] * lanes_ + i[lane];
    return joined(unravel(i[matrix], matrices_), {Halide::min(query, queries_ - 1)});
  }

  [[nodiscard]] Shape strip_shape(const Dim& positions) const {
    return joined(outer_, {positions, vectors_, lanes_});
  }

  /// `value`, which is for the row at `i`, from the strips so far.
  [[nodiscard]] Expr from_strips(const Expr& value, const Index& i) {
    return ir::expand(value, [&](const ir::Read& read) {
      const auto found = strips_.find(k_.trace().find_stage(read.source));
      if (found == strips_.end()) return Expr();
      if (found->first == &first_) ++reads_of_scores_;
      const bool is_statistic = std::ssize(read.index) < k_.rank();
      return found->second(with(i, position, is_statistic ? Expr(0) : read.index.back()));
    });
  }

  [[nodiscard]] std::pair<Expr, Expr> factors(const Stage& product, const Index& row,
                                              const Expr& column, const Expr& depth) const {
    return as_contraction(product).value().factors(product, joined(row, {column}), {depth});
  }

  /// The second factor of a product as [matrix, key, column]. Spare keys or columns repeat the
  /// last.
  [[nodiscard]] Tensor staged(const std::string& name, const Stage& product) const {
    const bool by_keys = &product == &first_;
    const Dim depth = product.reduction.value().extents()[0];
    const Dim& width = by_keys ? depth : product.type.shape.back();
    Tensor rows = compute(name, {outer_[matrix], keys_, width}, [&](const Index& i) {
      const Index row = joined(unravel(i[0], matrices_), {0});
      return by_keys ? factors(product, row, Halide::min(i[1], keys_ - 1), i[2]).second
                     : factors(product, row, i[2], i[1]).second;
    });
    vectorize_rows(k_, rows.func().compute_at(task_).bound(axis_var(2), 0, width), axis_var(2));
    return rows;
  }

  [[nodiscard]] Tensor scores() const {
    const Dim depth = first_.reduction.value().extents()[0];
    const Tensor keys = staged("keys", first_);
    const Tensor queries = compute("queries", strip_shape(depth), [&](const Index& i) {
      return factors(first_, row_at(i), 0, i[position]).first;
    });
    queries.func().compute_at(block_).reorder_storage(axis_var(lane), axis_var(position),
                                                      axis_var(vector));
    transpose_in_registers(k_, queries, position);
    return sum_in_registers(
        "scores", strip_shape(keys_), height_, depth, [&](const Index& i, const Expr& d) {
          return std::pair(queries(with(i, position, d)), keys({i[matrix], i[position], d}));
        });
  }

  void vectorize(Halide::Stage stage) const {
    stage.vectorize(axis_var(lane), lanes_).unroll(axis_var(vector));
  }

  void place(Halide::Func func) const {
    func.compute_at(block_).bound(axis_var(vector), 0, vectors_).bound(axis_var(lane), 0, lanes_);
    vectorize(func);
  }

  [[nodiscard]] Tensor kept(const Stage& shared) {
    Tensor strip = compute(shared.name, strip_shape(keys_), [&](const Index& i) {
      return from_strips(shared.tensor()(joined(row_at(i), {i[position]})), i);
    });
    place(strip.func());
    return strip;
  }

  [[nodiscard]] Tensor reduced(const Stage& reducer) {
    const Reduction& reduction = reducer.reduction.value();
    const Index i = axis_vars(lane + 1);
    const Halide::RDom key = domain({keys_});
    Tensor total(stage(reducer.name), {reducer.type.dtype, strip_shape(1)});
    Halide::Func func = total.func();
    func(halide_order(i)) = identity_of(reduction.combiner, reducer.type.dtype);
    func(halide_order(i)) =
        combine(reduction.combiner, from_strips(reduction.term(row_at(i), {key.x}), i), total(i));
    place(func);
    vectorize(func.update().reorder(axis_var(lane), axis_var(vector), key.x));
    return total;
  }

  /// The second product, as [matrix, chunk, block, vector of columns, query, column].
  [[nodiscard]] Tensor attended() {
    const Dim& columns = k_.shape().back();
    const Tensor values = staged("values", second_);
    const Tensor weights = compute("weights", strip_shape(keys_), [&](const Index& i) {
      const Expr term = second_.reduction.value().term(joined(row_at(i), {0}), {i[position]});
      const auto both = ir::as_product(from_strips(term, i)).value();
      return as_contraction(second_).value().row_factor_first ? both.first : both.second;
    });
    place(weights.func());
    const Tensor sums = sum_in_registers(
        "attended", strip_shape(columns), height_, keys_, [&](const Index& i, const Expr& key) {
          const Expr column =
              columns % height_ == 0 ? i[position] : Halide::min(i[position], columns - 1);
          return std::pair(weights(with(i, position, key)), values({i[matrix], key, column}));
        });
    sums.func().compute_at(block_);
    const Shape shape = joined(outer_, {ceil_div(columns, lanes_), vectors_, lanes_, lanes_});
    Tensor turned = compute("turned", shape, [&](const Index& i) {
      const Expr column = Halide::min(i[position] * lanes_ + i.back(), columns - 1);
      return sums(with(only(i, axis_range(0, lane + 1)), position, column));
    });
    transpose_in_registers(k_, turned, lane);
    turned.func().compute_at(block_);
    return turned;
  }

  void store(const Tensor& turned) {
    const Dim& columns = k_.shape().back();
    // Outermost first: matrix, chunk, block, vector, lane, vector of columns, column.
    const Shape extents = joined(outer_, {vectors_, lanes_, ceil_div(columns, lanes_), lanes_});
    Halide::RDom loops = domain(halide_order({extents.begin(), extents.end()}));
    const Index i = only(halide_order(variables_of(loops)), {0, 1, 2, 5, 3, 4, 6});
    const Expr query = first_query_at(i) + i[vector] * lanes_ + i[lane];
    const Expr column = i[position] * lanes_ + i.back();
    loops.where(first_query_at(i) < queries_);
    loops.where(query < queries_);
    if (columns % lanes_ != 0) loops.where(column < columns);

    const Index at = joined(unravel(i[matrix], matrices_), {query, column});
    Halide::Stage update = k_.write(at, {{&second_, turned(i)}});
    update.vectorize(loops[0]).never_partition_all();
    const Shape work{outer_[block], vectors_, keys_, columns};
    task_.set({k_.output(), parallelize(update, {loops[5], loops[6]}, work, task_grain / 8)});
    block_.set({k_.output(), loops[4]});
  }

  Kernel& k_;
  const Stage &first_, &second_;
  Shape matrices_;
  Dim queries_, keys_;
  int lanes_, vectors_, height_;
  Shape outer_;  // the extents of the first three axes of a strip
  Halide::LoopLevel task_, block_;
  std::map<const Stage*, Tensor> strips_;
  int reads_of_scores_ = 0;
};

}  // namespace

void schedule_attention(Kernel& k) {
  std::vector<const Stage*> products;
  std::vector<const Stage*> middle;
  std::vector<Expr> passes;
  for (const Stage& stage : k.trace().stages) {
    if (!stage.reduction) continue;
    const bool multiplies = stage.owner->access.family == Family::contraction;
    if (!multiplies || !products.empty()) {
      passes.push_back(stage.reduction->term(axis_vars(stage.type.rank())));
    }
    (multiplies ? products : middle).push_back(&stage);
  }
  ensure(products.size() == 2, "attention has two products");
  middle = joined(middle, shared_stages(k, passes, products[0]->type.shape));
  std::vector<const Stage*> in_order;
  for (const Stage& stage : k.trace().stages) {
    if (std::ranges::count(middle, &stage) > 0) in_order.push_back(&stage);
  }
  if (const AttentionStages stages{*products[0], in_order, *products[1]}; is_decoding(k, stages)) {
    schedule_decode_attention(k, stages);
  } else {
    AttentionLoops(k, *products[0], *products[1]).schedule(in_order);
  }
}

}  // namespace fusewright
