// Attention with an online softmax. Each block of queries meets the keys a block at a time, so its
// scores stay in the L1 cache:
//
//   for each block of keys that the mask does not rule out:
//     the logits, in register tiles
//     peak = max(peak, logits); decay = exp(old peak - peak); weights = exp(logits - peak)
//     total = total * decay + sum of weights
//     accumulator = accumulator * decay + weights times values, in register tiles
//   result = accumulator / total
#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/carried.h>
#include <fusewright/schedules/cpu/attention.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/query_blocks.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

// The whole score tile of so few keys stays in the L1 cache anyway.
constexpr int few_keys = 128;

// Beside a logit above this, one that is faint has a weight of exactly 0.
constexpr float least_clear_logit = -0x1p100F;

/// What a block of queries and a block of keys may hold, as bits.
enum Holds : uint8_t { faint_or_masked = 1, clear = 2, unmasked = 4 };

/// What is known of the mask over a block of queries and a block of keys.
struct Coverage {
  Expr is_skipped, is_clear;
};

/// A stage of one block of keys has the axes of a score tile, with the number of that block before
/// the position.
class FlashLoops : QueryBlocks {
 public:
  FlashLoops(Kernel& k, const AttentionStages& stages)
      : QueryBlocks(k, stages.scores, stages.attended),
        form_(stages.form.value()),
        block_keys_(choose_block_keys()),
        key_blocks_(ceil_div(keys_, block_keys_)),
        staged_keys_(staged_keys()),
        staged_queries_(staged_queries()),
        block_mask_(block_mask()),
        has_clear_keys_(find_clear_keys()) {}

  void schedule() {
    const Tensor logits = masked_logits();
    const Halide::Func running = running_peak(logits);
    const Tensor weights = compute("weights", logits.shape(), [&](const Index& i) {
      return math::exp_of_nonpositive(logits(i) - fields_of(running, first_of(i))[shift]);
    });
    place_interleaved(weights, step_);
    bound_keys(weights);
    const Tensor sums = accumulate(weights, running);
    store([&](const Index& i) {
      const Expr total = sums(with(i, position, place_of_total()));
      const Expr attended = may_be_nan(sums(i)) * (1 / may_be_nan(total));
      return Halide::select(form_.is_empty(may_be_nan(total)), 0, attended);
    });
  }

 private:
  static constexpr int key_block = position;
  static constexpr int in_block = position + 1;
  enum Running : uint8_t { peak, shift, decay };

  /// A few hundred keys get blocks of much the same size.
  int choose_block_keys() {
    const auto evened = [&](int most) {
      const int size = most / height_ * height_;
      if (!keys_.is_constant()) return size;
      return at_most(size, ceil_div(ceil_div(keys_, ceil_div(keys_, size)), height_) * height_);
    };
    return evened(k_.knob("block_keys", by_waste({64, 72, 48, 40, 32, 128}, keys_, 25, evened)));
  }

  [[nodiscard]] Shape block_shape(const Dim& positions) const {
    return joined(outer_, {key_blocks_, positions, vectors_, lanes_});
  }
  static Index in_score_tile(const Index& i) { return without(i, {key_block}); }
  static Index first_of(const Index& i) { return with(i, in_block, 0); }
  /// How many keys the block at `i` has.
  [[nodiscard]] Expr keys_in_block(const Index& i) const {
    if (keys_ % block_keys_ == 0) return block_keys_;
    return Halide::min(Expr(keys_) - i[key_block] * block_keys_, block_keys_);
  }
  /// Keeps the loop over `key` to those, and gives `i` at that key.
  [[nodiscard]] Index at_each_key(const Index& i, Halide::RDom key) const {
    if (keys_ % block_keys_ == 0) return with(i, in_block, key.x);
    key.where(is_below(key.x, keys_in_block(i)));
    return with(i, in_block, ir::promise_within(key.x, keys_in_block(i) - 1));
  }
  /// Its stages round the last block up to whole tiles.
  void bound_keys(const Tensor& stage) const {
    stage.func().bound_storage(axis_var(in_block), block_keys_ + height_);
  }
  [[nodiscard]] Expr key_at(const Index& i) const {
    return i[key_block] * block_keys_ + i[in_block];
  }

  [[nodiscard]] Logit unless_faint(const Index& at) const {
    return form_.logit(at, SoftmaxAttention::product_value(), faint_limit);
  }

  /// For each block of queries, whether every row is known to have a clear key. It tries the first
  /// key, and that of the block's first query. There is none if no key can be faint.
  [[nodiscard]] std::optional<Tensor> find_clear_keys() const {
    const Index any = axis_vars(k_.rank());
    if (ir::same_index({form_.logit(any).masked}, {unless_faint(any).masked})) return std::nullopt;
    const auto key = [&](const Index& i) {
      return Halide::clamp(i[position] * (first_query_at(i) + (keys_ - queries_)), 0, keys_ - 1);
    };
    const Tensor scores = sum_in_registers(
        "tried_scores", tile_shape(2), 2, {depth_}, [&](const Index& i, const Halide::RDom& d) {
          return std::pair(staged_queries_(with(i, position, d[0])),
                           staged_keys_({i[matrix], key(i), d[0]}));
        });
    const Tensor is_clear = compute("is_clear", scores.shape(), [&](const Index& i) {
      const auto [masked, score] = form_.logit(joined(row_at(i), {key(i)}));
      const Expr logit = ir::substitute(score, {SoftmaxAttention::product_value()}, {scores(i)});
      return cast(DType::i32, !masked && logit > least_clear_logit);
    });
    Tensor all = reduce("has_clear_keys", Combiner::min, tile_shape(1), {position, vector, lane},
                        [&](const Index& i) {
                          return is_clear(with(i, position, 0)) | is_clear(with(i, position, 1));
                        });
    for (const Tensor& each : {scores, is_clear, all}) each.func().compute_at(block_);
    return all;
  }

  /// For a mask that comes from memory: what each block `Holds`, as in FlexAttention's BlockMask.
  /// The table has only the axes along which the mask changes.
  [[nodiscard]] std::optional<Tensor> block_mask() const {
    const int rank = k_.rank();
    const Expr sample = unless_faint(axis_vars(rank)).masked;
    if (ir::reads_in(sample).empty()) return std::nullopt;
    const int height = vectors_ * lanes_;
    Shape shape = joined(matrices_, {ceil_div(queries_, height), key_blocks_});
    const Axes own = axes_in(sample, rank);
    for (const int axis : without(axis_range(0, rank - 1), own)) shape[axis] = 1;

    const Index i = axis_vars(rank + 1);
    const Index batch = only(i, axis_range(0, rank - 2));
    const Expr first_query = i[rank - 2] * height;
    const Expr first_key = i[rank - 1] * block_keys_;
    const bool has_queries = std::ranges::count(own, rank - 2) > 0;
    const Halide::RDom loop = domain({has_queries ? height : 1, ceil_div(block_keys_, lanes_)});
    // The last block overlaps the one before, which can only make it count as partly masked.
    const Expr key = Halide::min(first_key, keys_ - block_keys_) +
                     Halide::min(loop.y * lanes_, block_keys_ - lanes_) + i[rank];
    const Index at = joined(batch, {Halide::min(first_query + loop.x, queries_ - 1), key});
    const Expr holds =
        Halide::select(form_.logit(at).masked, int{faint_or_masked}, unless_faint(at).masked,
                       faint_or_masked | unmasked, clear | unmasked);
    Halide::Func columns = stage("mask_columns");
    columns(halide_order(i)) = 0;
    columns(halide_order(i)) = columns(halide_order(i)) | ir::depending_on(loop.x, holds);
    const Index j = axis_vars(rank);
    const Halide::RDom column = domain({lanes_});
    Halide::Func all = stage("mask_bits");
    all(halide_order(j)) = 0;
    all(halide_order(j)) = all(halide_order(j)) | columns(halide_order(joined(j, {column.x})));
    Tensor table = compute("block_mask", shape, [&](const Index& block) {
      return cast(DType::u8, all(halide_order(block)));
    });

    Halide::Func func = table.func().compute_root();
    std::vector<Halide::VarOrRVar> rows;
    for (int axis = rank - 1; axis >= 0; --axis) {
      func.bound(axis_var(axis), 0, shape[axis]);
      if (axis < rank - 1) rows.emplace_back(axis_var(axis));
    }
    parallelize(func, rows, {keys_, has_queries ? height : 1});
    const Halide::LoopLevel entry(func, axis_var(rank - 1));
    all.compute_at(entry);
    columns.compute_at(entry).bound(axis_var(rank), 0, lanes_).vectorize(axis_var(rank));
    columns.update().reorder(axis_var(rank), loop.x, loop.y).vectorize(axis_var(rank));
    return table;
  }

  /// From the block mask, or else by interval analysis.
  [[nodiscard]] Coverage coverage(const Index& i, const Expr& which) const {
    const Index batch = unravel(i[matrix], matrices_);
    const auto given = [&](const Expr& all_masked, const Expr& none_clear, const Expr& all_clear) {
      if (!has_clear_keys_) return Coverage{all_masked, all_clear};
      const Expr has_others = (*has_clear_keys_)(only(i, axis_range(0, position))) != 0;
      return Coverage{all_masked || (none_clear && has_others), all_clear};
    };
    if (block_mask_) {
      Index at = joined(batch, {i[chunk] * outer_[block] + i[block], which});
      for (int axis = 0; axis < k_.rank() - 1; ++axis)
        at[axis] = Halide::clamp(at[axis], 0, block_mask_->extent(axis) - 1);
      const auto lacks = [&](int bit) { return ((*block_mask_)(at)&bit) == 0; };
      return given(lacks(unmasked), lacks(clear), lacks(faint_or_masked));
    }
    const Index any =
        joined(batch, {ir::placeholder(DType::i32, "query"), ir::placeholder(DType::i32, "key")});
    const Expr query = first_query_at(i);
    const auto always = [&](const Expr& condition) {
      return ir::holds_throughout(condition,
                                  {{"query", {query, query + vectors_ * lanes_}},
                                   {"key", {which * block_keys_, (which + 1) * block_keys_}}});
    };
    const Expr is_faint = unless_faint(any).masked;
    return given(always(form_.logit(any).masked), always(is_faint), always(!is_faint));
  }

  [[nodiscard]] Tensor masked_logits() const {
    const Tensor scores =
        sum_in_registers("scores", block_shape(block_keys_), height_, {depth_},
                         [&](const Index& i, const Halide::RDom& d) {
                           return std::pair(staged_queries_(with(in_score_tile(i), position, d[0])),
                                            staged_keys_({i[matrix], key_at(i), d[0]}));
                         });
    Tensor logits = compute("logits", scores.shape(), [&](const Index& i) {
      const Expr key = Halide::min(key_at(i), keys_ - 1);
      const Index at = joined(row_at(in_score_tile(i)), {key});
      const auto [masked, score] = form_.logit(at);
      const Expr never = identity_of(Combiner::max, DType::f32);
      // The mask is put in afterwards, so that what it alone reads is not copied.
      const Expr is_masked = ir::placeholder(DType::boolean, "is_masked");
      const Expr is_clear = ir::placeholder(DType::boolean, "is_clear");
      const Expr logit =
          ir::branch(is_clear, unless_faint(at).score, Halide::select(is_masked, never, score));
      return ir::substitute(with_dense_operands(ir::expand(logit), in_score_tile(i),
                                                {step_, block_keys_, i[key_block], key}),
                            {SoftmaxAttention::product_value(), is_masked, is_clear},
                            {scores(i), masked, coverage(i, i[key_block]).is_clear});
    });
    place(logits, step_);
    const Halide::Var tile("tile");
    bound_keys(logits);
    logits.func()
        .split(axis_var(in_block), tile, axis_var(in_block), height_, Halide::TailStrategy::RoundUp)
        .never_partition_all();
    scores.func().compute_at(logits.func(), tile).bound_extent(axis_var(in_block), height_);
    return logits;
  }

  /// Combines the keys of a block.
  [[nodiscard]] Tensor across_keys(const std::string& name, const Tensor& terms, Combiner combiner,
                                   Expr (*step)(const Expr& total, const Expr& next)) const {
    const Index i = axis_vars(terms.rank());
    const Halide::RDom key = domain({block_keys_});
    Tensor total(stage(name), {DType::f32, block_shape(1)});
    Halide::Func func = total.func();
    func(halide_order(i)) = identity_of(combiner, DType::f32);
    func(halide_order(i)) = step(total(i), terms(at_each_key(i, key)));
    place(total, step_);
    func.update().reorder(axis_var(lane + 1), axis_var(vector + 1), key.x);
    func.update().vectorize(axis_var(lane + 1), lanes_).unroll(axis_var(vector + 1));
    return total;
  }

  /// A NaN is left out of the peak. It reaches the total through its own weight.
  static Expr larger(const Expr& total, const Expr& next) {
    return Halide::select(next > total, next, total);
  }

  [[nodiscard]] Halide::Func running_peak(const Tensor& logits) const {
    const Tensor first =
        reduce("first_block", Combiner::min, joined(outer_, {key_blocks_}), {key_block},
               [&](const Index& i) {
                 const Expr& which = i[key_block];
                 return Halide::select(coverage(i, which).is_skipped, INT32_MAX, which);
               });
    first.func().compute_at(block_);
    const Tensor peaks = across_keys("block_peak", logits, Combiner::max, larger);
    const Expr never = identity_of(Combiner::max, DType::f32);
    const auto next = [&](const Exprs& last, const Index& i) {
      const Expr before =
          ir::branch(i[key_block] == first(only(i, axis_range(0, key_block))),
                     form_.sink(row_at(in_score_tile(i))).value_or(never), last[peak]);
      const Expr now = larger(before, peaks(i));
      const Expr shifted = Halide::select(now == never, 0, now);
      return Exprs{now, shifted, math::exp_of_nonpositive(before - shifted)};
    };
    const Halide::Func running =
        carried("running", logits.rank(), std::vector(3, Halide::Float(32)), next, step_, block_);
    place({running, {DType::f32, block_shape(1)}}, step_);
    Halide::Func(running)
        .update()
        .vectorize(axis_var(lane + 1), lanes_)
        .unroll(axis_var(vector + 1));
    return running;
  }

  [[nodiscard]] Dim column_tiles() const { return ceil_div(columns_, column_height_); }
  [[nodiscard]] Dim place_of_total() const { return column_tiles() * column_height_; }

  /// A score tile over the columns, and after those the total. That is a spare row of the first
  /// register tile, since one stage must carry all that outlives the loop over the keys.
  [[nodiscard]] Tensor accumulate(const Tensor& weights, const Halide::Func& running) {
    const int height = column_height_;
    const Tensor values = staged_values();
    const Tensor totals = across_keys("block_total", weights, Combiner::sum,
                                      [](const Expr& a, const Expr& b) { return a + b; });
    const Tensor products = sum_in_registers(
        "attended", block_shape(columns_), height, {block_keys_},
        [&](const Index& i, const Halide::RDom& key) {
          const Index at = at_each_key(i, key);
          const Expr row = ir::promise_within(key_at(at), keys_ - 1);
          return std::pair(weights(at), values({i[matrix], row, column_at(i[in_block])}));
        });

    const Index i = axis_vars(lane + 1);
    Tensor sums(stage("accumulator"), {DType::f32, tile_shape(place_of_total() + 1)});
    Halide::Func func = sums.func();
    const Expr never = identity_of(Combiner::max, DType::f32);
    const std::optional<Expr> sink = form_.sink(row_at(i));
    func(halide_order(i)) =
        sink ? cast(DType::f32, i[position] == place_of_total() && *sink != never) : 0.0F;
    place(sums, block_);

    Halide::RDom loop = domain({height + 1, column_tiles(), ir::once(), key_blocks_});
    const Expr is_total = loop.x == height;
    loop.where(!is_total || loop.y == 0);
    if (const Expr is_skipped = coverage(i, loop.w).is_skipped; !ir::is_never(is_skipped))
      loop.where(ir::skip_loops_unless(!is_skipped));
    const Expr column = loop.y * height + Halide::min(loop.x, height - 1);
    const Index own = with(i, position, Halide::select(is_total, place_of_total(), column));
    Index at = with(i, position, column);
    at.insert(at.begin() + key_block, loop.w);
    func(halide_order(own)) =
        chained_mul_add(sums(own), fields_of(running, first_of(at))[decay],
                        Halide::select(is_total, totals(first_of(at)), products(at)));
    func.update()
        .reorder(axis_var(lane), axis_var(vector), loop.x, loop.y, loop.z, loop.w)
        .vectorize(axis_var(lane), lanes_)
        .unroll(axis_var(vector))
        .unroll(loop.x)
        .never_partition_all();
    products.func().compute_at(func, loop.y).bound_extent(axis_var(in_block), height);
    step_.set({func, loop.z});
    return sums;
  }

  const SoftmaxAttention& form_;
  int block_keys_;
  Dim key_blocks_;
  Tensor staged_keys_, staged_queries_;
  std::optional<Tensor> block_mask_, has_clear_keys_;
  Halide::LoopLevel step_;  // one block of keys
};

}  // namespace

bool try_flash_attention(Kernel& k, const AttentionStages& stages) {
  const Dim spare = stages.scores.type.shape.back() - few_keys - 1;
  if (!stages.form || spare.is_negative() || k.knob("online_softmax", {1, 0}) == 0 ||
      !k.trace().always_specialize(spare)) {
    return false;
  }
  FlashLoops(k, stages).schedule();
  return true;
}

}  // namespace fusewright
