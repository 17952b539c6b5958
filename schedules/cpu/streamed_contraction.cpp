// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]), where reading the rhs takes as long as
// the products. It is read once, where it lies, in long runs.
//
//   stage the lhs
//   strip of columns (parallel)
//     K block, column tile
//       load the tile of the rhs into registers
//       row: add its products with that to the strip's totals
//     run the epilogue on the totals, and store
//
// The rhs is stationary, where a GEMM keeps its sums so. Its rows may all fall into one set of the
// L1 cache, which would not hold them for a second use.
#include <fusewright/schedules/cpu/streamed_contraction.h>

#include <fusewright/dsl/math.h>
#include <fusewright/runtime/cpu/streamed_sizes.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

class StreamedProduct {
 public:
  StreamedProduct(Kernel& k, const Stage& stage, const Contraction& form,
                  const std::optional<RowBlocks>& rows)
      : k_(k),
        stage_(stage),
        form_(form),
        rows_(rows),
        columns_(stage.type.shape[form.column]),
        depth_(stage.reduction.value().extents()[0]),
        width_((k.isa() >= Isa::avx512 ? 4 : 2) * k.lanes(stage.type.dtype)) {
    const Dim count =
        min(rows ? k.symbol_for(rows->count(0)) : product(only(stage.type.shape, form.rows)),
            max_streamed_rows);
    // A run is some pages, and the totals stay in the L2 cache.
    const Dim strip_columns = Dim(1 << 16) / max(count, 4);
    const Dim tiles = ceil_div(columns_, width_);
    const Dim strips = parts_of(parts_of(columns_, strip_columns), k.threads()) * k.threads();
    const Dim strip_tiles = max(parts_of(tiles, strips), 1);
    loops_ = {parts_of(tiles, strip_tiles), ceil_div(depth_, block_k), strip_tiles, count, width_};
  }

  void schedule() {
    const Tensor totals = add_up();
    LoopNest nest(loops_, without(axis_range(0, loop_count), {k_block}));
    const Index i = with(nest.index, k_block, 0);
    nest.loops.where(column_at(i) >= tile_at(i) * width_);
    Halide::Stage update =
        k_.write(element(i[row], column_at(i)), {{&stage_, may_be_nan(totals(i))}});
    update.vectorize(nest[lane], k_.lanes(stage_.type.dtype)).never_partition_all();
    const Halide::VarOrRVar task = parallelize(update, {nest[strip]}, {task_grain});
    totals.func().compute_at(Halide::LoopLevel(k_.output(), task));
  }

 private:
  /// The loops, outermost first.
  enum Loop : uint8_t { strip, k_block, tile, row, lane, loop_count };

  /// A tile of the rhs takes three quarters of the registers.
  static constexpr int block_k = 6;

  [[nodiscard]] Expr tile_at(const Index& i) const { return i[strip] * loops_[tile] + i[tile]; }
  /// The last tile is shifted inwards.
  [[nodiscard]] Expr column_at(const Index& i) const {
    return Halide::min(tile_at(i) * width_, columns_ - width_) + i[lane];
  }
  [[nodiscard]] Index element(const Expr& line, const Expr& column) const {
    return form_.element(stage_.type.shape, 0, rows_ ? rows_->row(0, line) : line, column);
  }

  /// The lhs as [K block, row, step]. Steps past the depth repeat the last.
  [[nodiscard]] Tensor staged_lhs() const {
    Tensor lhs = compute("lhs", {loops_[k_block], loops_[row], block_k}, [&](const Index& i) {
      const Expr depth = Halide::min(i[0] * block_k + i[2], depth_ - 1);
      return form_.factors(stage_, element(i[1], 0), {depth}).first;
    });
    lhs.func().compute_root().bound(axis_var(2), 0, block_k).unroll(axis_var(2));
    return lhs;
  }

  /// One row of a tile of the rhs, after prefetches further along that row. At the end of the strip
  /// those go on to the next K block.
  [[nodiscard]] Expr load_rhs(const Index& i, const Expr& depth) const {
    constexpr int lines_ahead = 4;
    const Index at = form_.element(stage_.type.shape, 0, 0, column_at(i));
    Expr value = form_.factors(stage_, at, {ir::promise_within(depth, depth_ - 1)}).second;
    const ir::Read read = ir::reads_in(value).at(0);
    const Tensor& source = k_.trace().arguments.at(read.source);
    const int line = line_bytes / size_of(source.dtype());
    const Expr wrap = cast(DType::i64, i[tile] + lines_ahead * line / width_ >= loops_[tile]) *
                      dim_as(DType::i64, block_k * source.extent(-1) - loops_[tile] * width_);
    for (int first = 0; first < width_; first += line)
      value = with_prefetch(k_, read, wrap + (first + lines_ahead * line), value);
    return value;
  }

  /// The sums of all K blocks, for the tiles of a strip.
  [[nodiscard]] Tensor add_up() const {
    const Tensor lhs = staged_lhs();
    Tensor totals(stage("totals"), {stage_.type.dtype, loops_});
    Halide::Func func = totals.func();
    const Expr zero = literal(totals.dtype(), 0);
    func(halide_order(axis_vars(loop_count))) = zero;
    func.bound(axis_var(lane), 0, width_).vectorize(axis_var(lane));

    // Each of `count` passes over the totals adds so many `steps` of the depth, from `first` on.
    const auto add = [&](const Dim& first, const Dim& count, int steps) {
      if (count == 0) return;
      const auto depth = [&](const Index& i, const Expr& step) {
        return first + i[k_block] * steps + step;
      };
      const Shape extents = with(loops_, k_block, count);
      const Tensor held = compute("held", with(extents, row, steps),
                                  [&](const Index& i) { return load_rhs(i, depth(i, i[row])); });
      const Index i = axis_vars(loop_count);
      const Halide::RDom step = domain({steps});
      const Expr left = lhs({depth(i, step) / block_k, i[row], depth(i, step) % block_k});
      const Tensor sums(accumulator_of("accumulator", loop_count, left, held(with(i, row, step))),
                        totals.type());
      LoopNest nest(extents, axis_range(k_block, loop_count));
      const Index at = with(nest.index, k_block, 0);
      func(halide_order(at)) = combine(Combiner::sum, totals(at), sums(nest.index));
      last_update(func).allow_race_conditions().vectorize(nest[lane]).never_partition_all();
      held.func().compute_at(func, nest[tile]).bound(axis_var(row), 0, steps).unroll(axis_var(row));
      sums.func().compute_at(func, nest[row]).update().vectorize(axis_var(lane)).unroll(step.x);
      for (const Tensor& each : {held, sums})
        each.func().bound(axis_var(lane), 0, width_).vectorize(axis_var(lane));
    };
    add(0, depth_ / block_k, block_k);
    add(depth_ / block_k * block_k, depth_ % block_k, 1);
    return totals;
  }

  Kernel& k_;
  const Stage& stage_;
  const Contraction& form_;
  const std::optional<RowBlocks>& rows_;  // All are in the first block.
  Dim columns_, depth_;
  int width_;    // of a tile, in columns
  Shape loops_;  // their extents
};

/// Whether `rhs`, which is [1, depth, columns], at most widens the rows of a large tensor in
/// memory.
bool is_row_major_in_memory(const Kernel& k, const Tensor& rhs) {
  const Index i = axis_vars(3);
  const Expr value = ir::expand(rhs(i));
  const std::vector<ir::Read> reads = ir::reads_in(value);
  if (reads.size() != 1 || !may_be_large(k, reads[0]) || reads[0].index.empty()) return false;
  const Tensor& source = k.trace().arguments.at(reads[0].source);
  return is_float(source.dtype()) && ir::same_index({reads[0].index.back()}, {i[2]}) &&
         ir::same_index({value}, {ir::expand(widen(source(reads[0].index)))});
}

}  // namespace

bool try_streamed_contraction(Kernel& k, const Stage& stage, const Contraction& form,
                              const std::optional<RowBlocks>& rows) {
  const Shape& shape = stage.type.shape;
  const Shape depth = stage.reduction.value().extents();
  if (depth.size() != 1 || form.windowed || product(only(shape, form.batch)) != 1 ||
      (rows && rows->size < max_streamed_rows)) {
    return false;
  }
  const Dim count = product(only(shape, form.rows));
  Dim slack = 0;
  for (const Dim& each : streaming_slacks(count, shape[form.column], depth[0]))
    slack = min(slack, each);
  if (slack.is_negative()) return false;
  const Tensor rhs = rhs_of(stage, form);
  if (k.is_constant(rhs) || !is_row_major_in_memory(k, rhs) || !k.trace().when(slack)) return false;
  StreamedProduct(k, stage, form, rows).schedule();
  return true;
}

}  // namespace fusewright
