// Attention with any reductions between its products, or over few keys. Each block of queries has
// all of its scores at once:
//
//   the tile of scores, in register tiles; each reduction; the tile of weights;
//   weights times values, in register tiles
#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/attention.h>
#include <fusewright/schedules/cpu/query_blocks.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

class AttentionLoops : QueryBlocks {
 public:
  AttentionLoops(Kernel& k, const Stage& first, const Stage& second)
      : QueryBlocks(k, first, second), key_height_(height_for(keys_)) {}

  void schedule(const std::vector<const Stage*>& middle) {
    tiles_.emplace(&first_, scores());
    const Stage* first_reader = nullptr;
    for (const Stage* stage : middle) {
      tiles_.emplace(stage, stage->reduction ? reduced(*stage) : kept(*stage));
      if (first_reader == nullptr && reads_of_scores_ > 0) first_reader = stage;
    }
    store(attended());

    // Scores that only a scale or a mask reads need no tile of their own.
    Halide::Func scores = tiles_.at(&first_).func();
    if (first_reader == nullptr || first_reader->reduction || reads_of_scores_ != 1) {
      scores.compute_at(block_);
      return;
    }
    Halide::Func masked = tiles_.at(first_reader).func();
    const Halide::Var tile("tile");
    masked.split(axis_var(position), tile, axis_var(position), key_height_,
                 Halide::TailStrategy::GuardWithIf);
    scores.compute_at(masked, tile).bound_extent(axis_var(position), key_height_);
  }

 private:
  /// `value`, which is for the row at `i`, from the tiles so far.
  [[nodiscard]] Expr from_tiles(const Expr& value, const Index& i) {
    const Expr tiled = ir::expand(value, [&](const ir::Read& read) {
      const auto found = tiles_.find(k_.trace().find_stage(read.source));
      if (found == tiles_.end()) return Expr();
      if (found->first == &first_) ++reads_of_scores_;
      const bool is_statistic = std::ssize(read.index) < k_.rank();
      return found->second(with(i, position, is_statistic ? Expr(0) : read.index.back()));
    });
    return with_dense_operands(tiled, i, {block_, keys_, 0, i[position]});
  }

  [[nodiscard]] Tensor scores() const {
    const Tensor keys = staged_keys();
    const Tensor queries = staged_queries();
    return sum_in_registers("scores", tile_shape(keys_), key_height_, {depth_},
                            [&](const Index& i, const Halide::RDom& d) {
                              return std::pair(queries(with(i, position, d[0])),
                                               keys({i[matrix], i[position], d[0]}));
                            });
  }

  [[nodiscard]] Tensor kept(const Stage& shared) {
    // The first reader of the scores may have to follow their register tiles.
    const bool may_interleave = reads_of_scores_ > 0;
    Tensor tile = compute(shared.name, tile_shape(keys_), [&](const Index& i) {
      return from_tiles(shared.tensor()(joined(row_at(i), {i[position]})), i);
    });
    const Expr value = ir::expand(tile.func().value());
    const bool is_chain = may_interleave && gains_by_interleaving(value) &&
                          std::ranges::none_of(ir::reads_in(value), &ir::Read::from_buffer);
    if (is_chain) {
      place_interleaved(tile, block_);
      return tile;
    }
    // An interleaved stage may ask for spare keys, which repeat the last.
    if (keys_ % 4 != 0) {
      ir::edit_first_value(tile.func(), [&](const Expr& own) {
        return ir::substitute(own, {axis_var(position)},
                              {Halide::min(axis_var(position), max(keys_ - 1, 0))});
      });
    }
    place(tile, block_);
    return tile;
  }

  [[nodiscard]] Tensor reduced(const Stage& reducer) {
    const Reduction& reduction = reducer.reduction.value();
    const Index i = axis_vars(lane + 1);
    const Halide::RDom key = domain({keys_});
    Tensor total(stage(reducer.name), {reducer.type.dtype, tile_shape(1)});
    Halide::Func func = total.func();
    func(halide_order(i)) = identity_of(reduction.combiner, reducer.type.dtype);
    func(halide_order(i)) =
        combine(reduction.combiner, total(i), from_tiles(reduction.term(row_at(i), {key.x}), i));
    place(total, block_);
    func.update().reorder(axis_var(lane), axis_var(vector), key.x);
    func.update().vectorize(axis_var(lane), lanes_).unroll(axis_var(vector));
    return total;
  }

  [[nodiscard]] Tensor attended() {
    const Tensor values = staged_values();
    const Tensor weights = compute("weights", tile_shape(keys_), [&](const Index& i) {
      const Expr term = second_.reduction.value().term(joined(row_at(i), {0}), {i[position]});
      const auto both = ir::as_product(from_tiles(term, i)).value();
      return as_contraction(second_).value().lhs_first ? both.first : both.second;
    });
    place(weights, block_);
    Tensor sums =
        sum_in_registers("attended", tile_shape(columns_), column_height_, {keys_},
                         [&](const Index& i, const Halide::RDom& key) {
                           return std::pair(weights(with(i, position, key[0])),
                                            values({i[matrix], key[0], column_at(i[position])}));
                         });
    ir::edit_first_value(sums.func().compute_at(block_), [&](const Expr& value) {
      return fetching_next_matrix(axis_vars(lane + 1), value);
    });
    return sums;
  }

  int key_height_;
  std::map<const Stage*, Tensor> tiles_;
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
  const AttentionStages stages{*products[0], in_order, *products[1],
                               SoftmaxAttention::match(k, *products[0], *products[1])};
  if (is_decoding(k, stages)) {
    schedule_decode_attention(k, stages);
  } else if (!try_flash_attention(k, stages)) {
    AttentionLoops(k, *products[0], *products[1]).schedule(in_order);
  }
}

}  // namespace fusewright
