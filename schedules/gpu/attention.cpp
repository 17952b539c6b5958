// A block has 16 queries of one matrix, and
//
//   multiplies them with the keys, a tile at a time, into a strip of scores;
//   reduces each row of the strip with 16 threads;
//   multiplies the weights, which it makes from the strip as it stages them, with the values.
//
// The strip is in shared memory if it fits, and otherwise in the block's own slice of scratch.
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/gpu/products.h>
#include <fusewright/schedules/gpu/rows.h>

namespace fusewright::gpu {
namespace {

constexpr int height = Tile::side;
constexpr int row_threads = block_threads / height;

class Attention {
 public:
  Attention(Kernel& k, const Stage& first, const Stage& second)
      : k_(k),
        first_(first),
        second_(second),
        last_(k.rank() - 1),
        queries_(k.shape()[last_ - 1]),
        keys_(first.type.shape[last_]),
        tile_{1, lines_per_thread(k.shape()[last_], 32 / std::max(size_of(second.type.dtype), 4)),
              64 / std::max(size_of(second.type.dtype), 4)},
        grid_(joined(only(k.shape(), axis_range(0, last_ - 1)),
                     {ceil_div(queries_, height), ceil_div(k.shape()[last_], tile_.width())})) {}

  void schedule() {
    const Tensor weights = weights_from(strip_of_scores());
    const Factor left{[&](const Index& tile, const Expr& row, const Expr& key) {
                        return weights({tile[0], row * row_threads, within(key, keys_)});
                      },
                      [](const Index&) { return Expr(height); }};
    const Factor right{
        [&](const Index& tile, const Expr& line, const Expr& key) {
          return factor_of(second_, false, output_at(tile[0], 0, line), key);
        },
        [&](const Index& tile) { return Expr(k_.shape()[last_]) - first_column(tile[0]); },
        lies_along(second_, false, {last_})};
    const Tensor sums =
        tile_.multiply({product(grid_)}, second_.type.dtype, keys_, left, right, block_);

    Tile::Sweep sweep = tile_.sweep(product(grid_));
    sweep.loops.where(sweep.row < rows_left(sweep.tile));
    sweep.loops.where(sweep.column < right.lines({sweep.tile}));
    Halide::Stage write = k_.write(output_at(sweep.tile, sweep.row, sweep.column),
                                   {{&second_, sums(joined(Index{sweep.tile}, sweep.sum))}});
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

  /// In the shared memory that the four slabs and the totals of the rows leave.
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
  [[nodiscard]] Tensor strip_of_scores() const {
    const DType dtype = first_.type.dtype;
    const Tile tile{1, lines_per_thread(keys_, knob_from(k_, "thread_keys", 4, {1, 2, 4})),
                    tile_.terms};
    const Dim tiles = ceil_div(keys_, tile.width());
    const Factor left{[&](const Index& which, const Expr& row, const Expr& term) {
                        return factor_of(first_, true, at(which[0], row, 0), term);
                      },
                      [&](const Index& which) { return rows_left(which[0]); },
                      lies_along(first_, true, {last_ - 1})};
    const Factor right{[&](const Index& which, const Expr& line, const Expr& term) {
                         const Expr key = within(which[1] * tile.width() + line, keys_);
                         return factor_of(first_, false, at(which[0], 0, key), term);
                       },
                       [&](const Index& which) { return Expr(keys_) - which[1] * tile.width(); },
                       lies_along(first_, false, {last_})};
    Halide::LoopLevel each_tile;
    const Tensor sums =
        tile.multiply({product(grid_), tiles}, dtype, first_.reduction.value().extents()[0], left,
                      right, each_tile);

    const int room = keys_that_fit(tile);
    const bool fits = k_.trace().when(room - keys_);
    const Dim length = fits && !keys_.is_constant() ? Dim(room) : max(tiles, 1) * tile.width();
    const Tensor strip(stage("strip"), {dtype, {product(grid_), height, length}});
    const Tile::Sweep sweep = tile.sweep(tiles);
    const Expr block = axis_var(0);
    Halide::Func func = strip.func();
    func(halide_order(axis_vars(3))) = Halide::undef(halide_type(dtype));
    func(within(sweep.tile * tile.width(), length - tile.width() + 1) + sweep.column, sweep.row,
         block) = sums(joined(Index{block, sweep.tile}, sweep.sum));
    func.compute_at(block_)
        .bound_extent(axis_var(0), 1)
        .bound(axis_var(1), 0, height)
        .bound(axis_var(2), 0, length);
    func.store_in(fits ? Halide::MemoryType::GPUShared : Halide::MemoryType::Heap);
    tile.schedule(func.update(), sweep);
    each_tile.set({func, sweep.once});
    return strip;
  }

  /// [block, a thread of the row, key]. Fusion has seen to it that a row reads only its own scores.
  [[nodiscard]] Tensor weights_from(const Tensor& strip) const {
    const Expr block = axis_var(0);
    const Expr row = axis_var(1) / row_threads;
    const auto score = [&](const ir::Read& read) {
      return read.source == first_.func.name() ? strip({block, row, read.index.back()}) : Expr();
    };
    RowReductions reductions(k_, {product(grid_), row_threads, block_, true, score});
    return compute("weights", {product(grid_), block_threads, keys_}, [&](const Index& i) {
      const Index query = at(block, Halide::min(row, rows_left(block) - 1), 0);
      return reductions.restate(factor_of(second_, true, query, i[2]));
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

void schedule_attention(Kernel& k) {
  std::vector<const Stage*> products;
  for (const Stage& stage : k.trace().stages) {
    if (stage.reduction && stage.owner->access.family == Family::contraction) {
      products.push_back(&stage);
    }
  }
  ensure(products.size() == 2, "attention has two products");
  Attention(k, *products[0], *products[1]).schedule();
}

}  // namespace fusewright::gpu
