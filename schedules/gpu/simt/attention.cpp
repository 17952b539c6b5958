// A block has 16 queries of one matrix, and
//
//   multiplies them with the keys, a tile at a time, into a score tile;
//   reduces each row of the score tile with 16 threads;
//   multiplies the weights, which it makes from the score tile as it stages them, with the values.
//
// The score tile is in shared memory if it fits, and otherwise in the block's own slice of scratch.
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/rows.h>
#include <fusewright/schedules/gpu/simt/tile.h>

namespace fusewright::gpu {
namespace {

constexpr int height = Tile::side;
constexpr int row_threads = block_threads / height;

class SimtAttention {
 public:
  SimtAttention(Kernel& k, const Stage& first, const Stage& second)
      : k_(k),
        first_(first),
        second_(second),
        last_(k.rank() - 1),
        queries_(k.shape()[last_ - 1]),
        keys_(first.type.shape[last_]),
        tile_{1, per_thread_for(k.shape()[last_], 32 / std::max(size_of(second.type.dtype), 4)),
              64 / std::max(size_of(second.type.dtype), 4)},
        grid_(joined(only(k.shape(), axis_range(0, last_ - 1)),
                     {ceil_div(queries_, height), ceil_div(k.shape()[last_], tile_.width())})) {}

  void schedule() {
    const Tensor weights = weights_from(score_tile());
    const OperandLoader lhs{[&](const Index& tile, const Expr& row, const Expr& key) {
                              return weights({tile[0], row * row_threads, within(key, keys_)});
                            },
                            [](const Index&) { return Expr(height); }};
    const OperandLoader rhs{
        [&](const Index& tile, const Expr& mn, const Expr& key) {
          return operand_of(second_, false, output_at(tile[0], 0, mn), key);
        },
        [&](const Index& tile) { return Expr(k_.shape()[last_]) - first_column(tile[0]); },
        lies_along(second_, false, {last_})};
    const Tensor accumulators =
        tile_.multiply({product(grid_)}, second_.type.dtype, keys_, lhs, rhs, block_);

    Tile::Sweep sweep = tile_.sweep(product(grid_));
    sweep.loops.where(sweep.row < rows_left(sweep.tile));
    sweep.loops.where(sweep.column < rhs.mn_extent({sweep.tile}));
    Halide::Stage write =
        k_.write(output_at(sweep.tile, sweep.row, sweep.column),
                 {{&second_, accumulators(joined(Index{sweep.tile}, sweep.sum))}});
    tile_.schedule(write.gpu_blocks(sweep.tile), sweep);
    block_.set({k_.output(), sweep.once});
  }

 private:
  [[nodiscard]] Expr rows_left(const Expr& block) const {
    return Expr(queries_) - locate(block, grid_)[last_ - 1] * height;
  }
  [[nodiscard]] Expr first_column(const Expr& block) const {
    return locate(block, grid_)[last_] * tile_.width();
  }
  /// An element of either product.
  [[nodiscard]] Index at(const Expr& block, const Expr& row, const Expr& column) const {
    Index i = with(locate(block, grid_), last_, column);
    i[last_ - 1] = within(i[last_ - 1] * height + row, queries_);
    return i;
  }
  [[nodiscard]] Index output_at(const Expr& block, const Expr& row, const Expr& column) const {
    return at(block, row, within(first_column(block) + column, k_.shape()[last_]));
  }

  /// In the shared memory that the four shared tiles and the totals of the rows leave.
  [[nodiscard]] int keys_that_fit(const Tile& first_tile) const {
    const int bytes = std::max(size_of(first_.type.dtype), size_of(second_.type.dtype));
    const auto totals = static_cast<int>(reductions_in(k_).size()) - 2;
    const int taken =
        first_tile.shared_bytes(bytes) + tile_.shared_bytes(bytes) + totals * block_threads * bytes;
    const int tiles =
        (runtime::portable_shared_bytes - taken) / (height * first_tile.width() * bytes);
    return tiles * first_tile.width();
  }

  /// [block, row, key]. Spare rows repeat the last, and spare keys fill the last tile.
  [[nodiscard]] Tensor score_tile() const {
    const DType dtype = first_.type.dtype;
    const Tile tile{1, per_thread_for(keys_, knob_from(k_, "thread_keys", 4, {1, 2, 4})),
                    tile_.block_k};
    const Dim tiles = ceil_div(keys_, tile.width());
    const OperandLoader lhs{[&](const Index& which, const Expr& row, const Expr& k_index) {
                              return operand_of(first_, true, at(which[0], row, 0), k_index);
                            },
                            [&](const Index& which) { return rows_left(which[0]); },
                            lies_along(first_, true, {last_ - 1})};
    const OperandLoader rhs{
        [&](const Index& which, const Expr& mn, const Expr& k_index) {
          const Expr key = within(which[1] * tile.width() + mn, keys_);
          return operand_of(first_, false, at(which[0], 0, key), k_index);
        },
        [&](const Index& which) { return Expr(keys_) - which[1] * tile.width(); },
        lies_along(first_, false, {last_})};
    Halide::LoopLevel each_tile;
    const Tensor accumulators = tile.multiply(
        {product(grid_), tiles}, dtype, first_.reduction.value().extents()[0], lhs, rhs, each_tile);

    const int room = keys_that_fit(tile);
    const bool fits = k_.trace().when(room - keys_);
    const Dim length = fits && !keys_.is_constant() ? Dim(room) : max(tiles, 1) * tile.width();
    const Tensor scores(stage("score_tile"), {dtype, {product(grid_), height, length}});
    const Tile::Sweep sweep = tile.sweep(tiles);
    const Expr block = axis_var(0);
    Halide::Func func = scores.func();
    func(halide_order(axis_vars(3))) = Halide::undef(halide_type(dtype));
    func(within(sweep.tile * tile.width(), length - tile.width() + 1) + sweep.column, sweep.row,
         block) = accumulators(joined(Index{block, sweep.tile}, sweep.sum));
    func.compute_at(block_)
        .bound_extent(axis_var(0), 1)
        .bound(axis_var(1), 0, height)
        .bound(axis_var(2), 0, length);
    func.store_in(fits ? Halide::MemoryType::GPUShared : Halide::MemoryType::Heap);
    tile.schedule(func.update(), sweep);
    each_tile.set({func, sweep.once});
    return scores;
  }

  /// [block, a thread of the row, key]. Fusion has seen to it that a row reads only its own scores.
  [[nodiscard]] Tensor weights_from(const Tensor& scores) const {
    const Expr block = axis_var(0);
    const Expr row = axis_var(1) / row_threads;
    const auto score = [&](const ir::Read& read) {
      return read.source == first_.func.name() ? scores({block, row, read.index.back()}) : Expr();
    };
    RowReductions reductions(k_, {product(grid_), row_threads, block_, true, score});
    return compute("weights", {product(grid_), block_threads, keys_}, [&](const Index& i) {
      const Index query = at(block, Halide::min(row, rows_left(block) - 1), 0);
      return reductions.restate(operand_of(second_, true, query, i[2]));
    });
  }

  Kernel& k_;
  const Stage& first_;
  const Stage& second_;
  int last_;
  Dim queries_, keys_;
  Tile tile_;   // of the second product
  Shape grid_;  // the output's shape, in tiles
  Halide::LoopLevel block_;
};

}  // namespace

void schedule_simt_attention(Kernel& k, const Stage& first, const Stage& second) {
  SimtAttention(k, first, second).schedule();
}

}  // namespace fusewright::gpu
