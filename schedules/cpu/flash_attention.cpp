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
#include <fusewright/schedules/cpu/query_blocks.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

// The whole score tile of so few keys stays in the L1 cache anyway.
constexpr int few_keys = 128;

/// What is known of the mask over a block of queries and a block of keys.
struct Coverage {
  Expr all_masked, none_masked;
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
        block_mask_(block_mask()) {}

  void schedule() {
    const Tensor logits = masked_logits();
    const Halide::Func running = running_peak(logits);
    const Tensor weights = compute("weights", logits.shape(), [&](const Index& i) {
      return math::exp_of_nonpositive(logits(i) - fields_of(running, first_of(i))[shift]);
    });
    place_interleaved(weights, step_);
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

  /// The last block is computed whole, so a few hundred keys get the size that leaves least spare.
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
  [[nodiscard]] Expr key_at(const Index& i) const {
    return i[key_block] * block_keys_ + i[in_block];
  }

  /// By interval analysis, where `batch` has the coordinates of a matrix.
  [[nodiscard]] Coverage derive_coverage(const Index& batch, const Expr& query,
                                         const Expr& key) const {
    const Index any{ir::placeholder(DType::i32, "query"), ir::placeholder(DType::i32, "key")};
    const Expr masked = form_.logit(joined(batch, any)).masked;
    const std::map<std::string, Span> ranges{{"query", {query, query + vectors_ * lanes_}},
                                             {"key", {key, key + block_keys_}}};
    return {ir::holds_throughout(masked, ranges), ir::holds_throughout(!masked, ranges)};
  }

  /// For a mask that comes from memory: which of its values occur in each block, as in
  /// FlexAttention's BlockMask. Bit 0 stands for masked, and bit 1 for not masked. The table has
  /// only the axes along which the mask changes.
  [[nodiscard]] std::optional<Tensor> block_mask() const {
    const int rank = k_.rank();
    const Expr sample = form_.logit(axis_vars(rank)).masked;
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
    const Halide::RDom row = domain({has_queries ? height : 1});
    // The last block overlaps the one before, which can only make it count as partly masked.
    const Expr key = Halide::min(first_key, keys_ - block_keys_) + i[rank];
    const Expr masked =
        form_.logit(joined(batch, {Halide::min(first_query + row.x, queries_ - 1), key})).masked;
    Halide::Func columns = stage("mask_columns");
    columns(halide_order(i)) = 0;
    columns(halide_order(i)) =
        columns(halide_order(i)) | ir::depending_on(row.x, Halide::select(masked, 1, 2));
    const auto count = [&](int bit) {
      return sum("mask_count", joined(shape, {block_keys_}), {rank},
                 [&](const Index& j) { return columns(halide_order(j)) >> bit & 1; });
    };
    const std::array counts{count(0), count(1)};
    Tensor table = compute("block_mask", shape, [&](const Index& j) {
      return cast(DType::u8, Halide::min(counts[0](j), 1) + 2 * Halide::min(counts[1](j), 1));
    });

    Halide::Func func = table.func().compute_root();
    std::vector<Halide::VarOrRVar> rows;
    for (int axis = rank - 1; axis >= 0; --axis) {
      func.bound(axis_var(axis), 0, shape[axis]);
      if (axis < rank - 1) rows.emplace_back(axis_var(axis));
    }
    parallelize(func, rows, {keys_, has_queries ? height : 1});
    const Halide::LoopLevel entry(func, axis_var(rank - 1));
    for (const Tensor& each : counts) each.func().compute_at(entry);
    columns.compute_at(entry).bound(axis_var(rank), 0, block_keys_).vectorize(axis_var(rank));
    columns.update().reorder(axis_var(rank), row.x).vectorize(axis_var(rank));
    return table;
  }

  [[nodiscard]] Coverage coverage(const Index& i, const Expr& which) const {
    const Index batch = unravel(i[matrix], matrices_);
    if (!block_mask_) return derive_coverage(batch, first_query_at(i), which * block_keys_);
    Index at = joined(batch, {i[chunk] * outer_[block] + i[block], which});
    for (int axis = 0; axis < k_.rank() - 1; ++axis)
      at[axis] = Halide::clamp(at[axis], 0, block_mask_->extent(axis) - 1);
    return {(*block_mask_)(at) == 1, (*block_mask_)(at) == 2};
  }

  [[nodiscard]] Tensor masked_logits() const {
    const Tensor keys = staged_keys();
    const Tensor queries = staged_queries();
    const Tensor scores = sum_in_registers(
        "scores", block_shape(block_keys_), height_, {depth_}, [&](const Index& i, const Index& d) {
          return std::pair(queries(with(in_score_tile(i), position, d[0])),
                           keys({i[matrix], key_at(i), d[0]}));
        });
    Tensor logits = compute("logits", scores.shape(), [&](const Index& i) {
      const Logit logit =
          form_.logit(joined(row_at(in_score_tile(i)), {Halide::min(key_at(i), keys_ - 1)}));
      const Expr score =
          ir::substitute(with_dense_operands(ir::expand(logit.score), in_score_tile(i), false),
                         {SoftmaxAttention::product_value()}, {scores(i)});
      const Expr never = identity_of(Combiner::max, DType::f32);
      const Expr value = ir::branch(coverage(i, i[key_block]).none_masked, score,
                                    Halide::select(logit.masked, never, score));
      return keys_ % block_keys_ == 0 ? value : Halide::select(key_at(i) < keys_, value, never);
    });
    place(logits, step_);
    const Halide::Var tile("tile");
    logits.func().bound(axis_var(in_block), 0, block_keys_).never_partition_all();
    logits.func().split(axis_var(in_block), tile, axis_var(in_block), height_);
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
    func(halide_order(i)) = step(total(i), terms(with(i, in_block, key.x)));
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
                 return Halide::select(coverage(i, which).all_masked, INT32_MAX, which);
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
    const Tensor values = staged_values(keys_ % block_keys_ != 0);
    const Tensor totals = across_keys("block_total", weights, Combiner::sum,
                                      [](const Expr& a, const Expr& b) { return a + b; });
    const Tensor products = sum_in_registers(
        "attended", block_shape(columns_), height, {block_keys_},
        [&](const Index& i, const Index& key) {
          const Index at = with(i, in_block, key[0]);
          return std::pair(weights(at), values({i[matrix], key_at(at), column_at(i[in_block])}));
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
    if (const Expr is_skipped = coverage(i, loop.w).all_masked; !ir::is_never(is_skipped))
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
  std::optional<Tensor> block_mask_;
  Halide::LoopLevel step_;  // one block of keys
};

}  // namespace

bool try_flash_attention(Kernel& k, const AttentionStages& stages) {
  const Dim spare = stages.scores.type.shape.back() - few_keys - 1;
  if (!stages.form || (-1 - spare).is_nonnegative() || k.knob("online_softmax", {1, 0}) == 0 ||
      !k.trace().always_specialize(spare)) {
    return false;
  }
  FlashLoops(k, stages).schedule();
  return true;
}

}  // namespace fusewright
