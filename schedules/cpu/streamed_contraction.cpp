// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]), where reading the rhs takes as long as
// the products. It is read once, where it lies, in long runs.
//
//   stage the lhs
//   strip of columns (parallel)
//     K block, column tile, row tile: accumulate in registers, and add that to the strip's totals
//     run the epilogue on the totals, and store
//
// The rows of a K block are read side by side. On AVX2 they are so few that the CPU follows each as
// a stream. Otherwise the tiles that multiply one K block prefetch the next, in the order of
// memory.
#include <fusewright/schedules/cpu/streamed_contraction.h>

#include <fusewright/dsl/math.h>
#include <fusewright/runtime/cpu/streamed_sizes.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

class StreamedProduct {
 public:
  StreamedProduct(Kernel& k, const Stage& stage, const Contraction& form, RowBlocks rows)
      : k_(k),
        stage_(stage),
        form_(form),
        rows_(std::move(rows)),
        columns_(stage.type.shape[form.column]),
        depth_(stage.reduction.value().extents()[0]),
        lanes_(k.lanes(stage.type.dtype)),
        height_(k.isa() == Isa::baseline ? 2
                : k.isa() == Isa::avx2   ? 4
                                         : 6),
        width_((k.isa() == Isa::avx2 ? 3 : 4) * lanes_),
        block_k_(k.isa() == Isa::avx2 ? followed_streams : 16) {
    const Dim count = min(product(only(stage.type.shape, form.rows)), max_streamed_rows);
    // A run is at least a page, and the totals stay in the L2 cache.
    const Dim strip_columns = block_k_ > followed_streams ? 1024 : Dim(1 << 16) / max(count, 16);
    const Dim tiles = ceil_div(columns_, width_);
    const Dim strips = max(parts_of(columns_, strip_columns), k.threads());
    const Dim strip_tiles = max(parts_of(tiles, strips), 1);
    loops_ = {parts_of(tiles, strip_tiles),
              ceil_div(depth_, block_k_),
              strip_tiles,
              ceil_div(count, height_),
              height_,
              width_ / lanes_,
              lanes_};
  }

  void schedule() {
    const Tensor totals = add_up();
    LoopNest nest(loops_, without(axis_range(0, loop_count), {k_block}));
    const Index i = with(nest.index, k_block, 0);
    const Expr column = first_column(i) + i[vector] * lanes_ + i[lane];
    nest.loops.where(is_below(i[row_tile] * height_ + i[row], rows_.count(0)));
    nest.loops.where(column >= tile_at(i) * width_);
    const Index at = element(i[row_tile] * height_ + i[row], column);
    Halide::Stage update = k_.write(at, {{&stage_, may_be_nan(totals(i))}});
    update.vectorize(nest[lane]).never_partition_all();
    const Halide::VarOrRVar task = parallelize(update, {nest[strip]}, {task_grain});
    totals.func().compute_at(Halide::LoopLevel(k_.output(), task));
  }

 private:
  /// The loops, outermost first.
  enum Loop : uint8_t { strip, k_block, tile, row_tile, row, vector, lane, loop_count };

  /// An L1 cache has as many ways, so at any stride it holds these rows for the next row tile.
  static constexpr int followed_streams = 8;

  [[nodiscard]] Expr tile_at(const Index& i) const { return i[strip] * loops_[tile] + i[tile]; }
  /// The last tile is shifted inwards.
  [[nodiscard]] Expr first_column(const Index& i) const {
    return Halide::min(tile_at(i) * width_, columns_ - width_);
  }
  [[nodiscard]] Index element(const Expr& line, const Expr& column) const {
    return form_.element(stage_.type.shape, 0, rows_.row(0, line), column);
  }
  [[nodiscard]] Expr rhs(const Expr& depth, const Expr& column) const {
    return form_.factors(stage_, form_.element(stage_.type.shape, 0, 0, column), {depth}).second;
  }

  /// The lhs as [K block, row, step], so that a tile's rows lie at fixed offsets. Spare rows are
  /// zeros. The last K block is shifted inwards.
  [[nodiscard]] Tensor staged_lhs() const {
    const Shape shape{loops_[k_block], loops_[row_tile] * height_, block_k_};
    Tensor lhs = compute("lhs", shape, [&](const Index& i) {
      const Expr line = Halide::min(i[1], Halide::max(rows_.count(0) - 1, 0));
      const Expr depth = Halide::min(i[0] * block_k_, depth_ - block_k_) + i[2];
      const Expr value = form_.factors(stage_, element(line, 0), {depth}).first;
      return ir::branch(i[1] < rows_.count(0), value, number(value, 0));
    });
    lhs.func().compute_root().bound(axis_var(2), 0, block_k_).vectorize(axis_var(2), lanes_);
    return lhs;
  }

  /// What the prefetches of a column tile need, and would take a tenth of each row tile's time to
  /// divide for: the row of the next K block in which they start, and the elements between two.
  struct Prefetches {
    Tensor row, pace;
  };

  [[nodiscard]] Prefetches plan_prefetches() const {
    const Expr row_tiles = Halide::max((rows_.count(0) + height_ - 1) / height_, 1);
    Prefetches plan{
        compute("ahead", {loops_[tile]},
                [&](const Index& i) { return i[0] * block_k_ / loops_[tile]; }),
        compute("pace", {}, [&](const Index&) { return (lanes_ + row_tiles - 1) / row_tiles; })};
    plan.row.func().compute_root().bound(axis_var(0), 0, loops_[tile]);
    plan.pace.func().compute_root();
    return plan;
  }

  /// `value`, after the prefetch that falls to this step of a tile. The steps of all tiles together
  /// cover the strip's next K block.
  [[nodiscard]] Expr fetching_ahead(const Prefetches& plan, const Index& i, const Expr& step,
                                    const Expr& value) const {
    const Expr run = loops_[tile] * width_;
    const Expr start =
        (i[tile] * width_ + i[row_tile] * (width_ / lanes_) * plan.pace({})) * block_k_;
    const Expr first = plan.row({i[tile]});
    const Expr line = first + cast(DType::i32, start >= (first + 1) * run);
    const Expr column = (i[strip] - line) * run + start;
    const ir::Read read = ir::reads_in(rhs(axis_var(0), axis_var(1))).at(0);
    ir::Read later = read;
    for (Expr& coordinate : later.index) {
      coordinate =
          ir::substitute(coordinate, axis_vars(2), {(i[k_block] + 1) * block_k_ + line, column});
    }
    const int vectors_in_line =
        line_bytes / size_of(k_.trace().arguments.at(read.source).dtype()) / lanes_;
    const Expr offset =
        (cast(DType::i64, step) * (width_ / lanes_) + i[vector]) * cast(DType::i64, plan.pace({}));
    return ir::branch(i[row] == 0 && i[vector] % std::max(vectors_in_line, 1) == 0,
                      with_prefetch(k_, later, offset, value), value);
  }

  /// `value`, after a prefetch along the row of the rhs at `depth`.
  [[nodiscard]] Expr fetching_along(const Index& i, const Expr& depth, const Expr& value) const {
    constexpr int tiles_ahead = 4;
    const ir::Read read = ir::reads_in(rhs(depth, first_column(i))).at(0);
    return ir::branch(i[row] == 0 && i[vector] == 0,
                      with_prefetch(k_, read, tiles_ahead * width_, value), value);
  }

  /// One tile of sums over one K block. The last row tile may be lower, so there is a loop for
  /// every other height.
  [[nodiscard]] Tensor accumulate() const {
    const Tensor lhs = staged_lhs();
    const std::optional prefetches =
        block_k_ > followed_streams ? std::optional(plan_prefetches()) : std::nullopt;
    const Index i = axis_vars(loop_count);
    Tensor sums(stage("accumulator"), {stage_.type.dtype, loops_});
    Halide::Func func = sums.func();
    func(halide_order(i)) = literal(sums.dtype(), 0);
    for (const int axis : {row, vector, lane}) func.bound(axis_var(axis), 0, loops_[axis]);
    func.vectorize(axis_var(lane)).unroll(axis_var(vector)).unroll(axis_var(row));

    const Expr rows_left = rows_.count(0) - i[row_tile] * height_;
    for (int height = height_; height > 0; height -= 2) {
      Halide::RDom loop = domain({height, block_k_});
      loop.where(is_below(loop.y, depth_ - i[k_block] * block_k_));
      loop.where(is_below(height - 2, rows_left));
      if (height < height_) loop.where(is_below(rows_left, height + 1));
      const Index at = with(i, row, loop.x);
      const Expr depth = ir::promise_within(i[k_block] * block_k_ + loop.y, depth_ - 1);
      const Expr shift = Halide::max((i[k_block] + 1) * block_k_ - depth_, 0);
      const Expr step = ir::promise_within(loop.y + shift, block_k_ - 1);
      const Expr column = first_column(i) + i[vector] * lanes_ + i[lane];
      Expr factor = lhs({i[k_block], i[row_tile] * height_ + loop.x, step});
      factor = prefetches ? fetching_ahead(*prefetches, at, loop.y, factor)
                          : fetching_along(at, depth, factor);
      func(halide_order(at)) = chained_mul_add(factor, rhs(depth, column), sums(at));
      last_update(func)
          .reorder(axis_var(lane), axis_var(vector), loop.x, loop.y)
          .vectorize(axis_var(lane))
          .unroll(axis_var(vector))
          .unroll(loop.x);
    }
    return sums;
  }

  /// The sums of all K blocks, for the tiles of a strip.
  [[nodiscard]] Tensor add_up() const {
    const Tensor sums = accumulate();
    LoopNest nest(loops_, axis_range(k_block, loop_count));
    const Index at = with(nest.index, k_block, 0);
    nest.loops.where(is_below(at[row_tile] * height_, rows_.count(0)));
    Tensor totals(stage("totals"), sums.type());
    Halide::Func func = totals.func();
    func(halide_order(axis_vars(loop_count))) = literal(sums.dtype(), 0);
    func(halide_order(at)) = combine(Combiner::sum, totals(at), sums(nest.index));
    for (const int axis : {row, vector, lane}) func.bound(axis_var(axis), 0, loops_[axis]);
    func.vectorize(axis_var(lane)).update().allow_race_conditions().never_partition_all();
    func.update().vectorize(nest[lane]).unroll(nest[vector]).unroll(nest[row]);
    sums.func().compute_at(func, nest[row_tile]);
    return totals;
  }

  Kernel& k_;
  const Stage& stage_;
  const Contraction& form_;
  RowBlocks rows_;  // All are in the first block.
  Dim columns_, depth_;
  int lanes_;
  int height_, width_;  // of a tile, in rows and in columns
  int block_k_;         // Two stay in the L2 cache even if their rows fall into the same few sets.
  Shape loops_;         // their extents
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
  for (const Dim& each : streaming_slacks(count, shape[form.column], depth[0])) {
    if ((-1 - each).is_nonnegative()) return false;
    slack = min(slack, each);
  }
  const Tensor rhs = rhs_of(stage, form);
  if (k.is_constant(rhs) || !is_row_major_in_memory(k, rhs) || !k.trace().when(slack)) return false;

  const RowBlocks all{max_streamed_rows, [&](const Expr&) { return Expr(count); },
                      [](const Expr&, const Expr& j) { return j; }};
  StreamedProduct(k, stage, form, rows.value_or(all)).schedule();
  return true;
}

}  // namespace fusewright
