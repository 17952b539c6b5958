// The loop nest, outermost first:
//
//   task (parallel): one matrix of the batch, one chunk of row blocks, one group of columns
//     pack the group's columns into panels, unless that was done at compile time
//     row block, row tile
//       stage the tile's rows, unless they can be read in place
//       column tile: accumulate in registers, then run the epilogue and store
//
// Each element is summed in the order of the reduction, whatever the tiles and the threads.
#include <algorithm>

#include <fusewright/dsl/anchor.h>
#include <fusewright/dsl/halide_ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

// A panel is one cache line wide on every instruction set, so all share one copy of the weights.
constexpr int panel_bytes = 64;
constexpr int64_t multiply_adds_per_task = 1 << 16;

/// The axes of the stages that hold one tile.
enum TileAxis : uint8_t {
  matrix_axis,
  block_axis,
  row_tile_axis,
  column_tile_axis,
  row_axis,
  panel_axis,
  lane_axis,
  tile_rank
};

class TiledProduct {
 public:
  TiledProduct(Kernel& k, const Stage& stage, const std::optional<RowBlocks>& rows)
      : k_(k),
        stage_(stage),
        form_(as_contraction(stage).value()),
        depth_(stage.reduction.value().extents()),
        matrices_(product(only(stage.type.shape, form_.batch))),
        rows_(product(only(stage.type.shape, form_.rows))),
        columns_(stage.type.shape.back()),
        lanes_(panel_bytes / size_of(stage.type.dtype)) {
    choose_tile();
    blocks_ = rows ? *rows : all_rows();
  }

  void schedule() {
    const Tensor panels = pack();
    const bool prepacked = k_.is_constant(panels);
    const Tensor lines = row_factor();
    const Tensor sums = accumulate(lines, prepacked ? k_.precompute(panels) : panels);
    // Passing through the stack lets the epilogue be a loop, which compiles much faster.
    const Tensor tile =
        compute("tile", sums.shape(), [&](const Index& i) { return may_be_nan(sums(i)); });
    const Levels levels = store(tile, prepacked);

    for (Halide::Func func : {tile.func(), sums.func()}) {
      func.compute_at(levels.tile);
      for (int axis = 0; axis < row_axis; ++axis) func.bound_extent(axis_var(axis), 1);
      for (int axis = row_axis; axis < tile_rank; ++axis) {
        func.bound(axis_var(axis), 0, tile.extent(axis));
      }
      func.vectorize(axis_var(lane_axis)).unroll(axis_var(panel_axis)).unroll(axis_var(row_axis));
    }
    sums.func().store_in(Halide::MemoryType::Register);
    if (!prepacked) place_panels(panels, levels.task);
    if (!is_in_place(lines)) {
      const Halide::Var last = axis_var(lines.rank() - 1);
      lines.func()
          .compute_at(levels.row_tile)
          .vectorize(last, k_.lanes(), TailStrategy::GuardWithIf);
    }
  }

 private:
  struct Levels {
    Halide::LoopLevel task, row_tile, tile;
  };

  // The accumulators must leave registers for one row of the panels and a broadcast.
  void choose_tile() {
    const bool wide = k_.isa() == Isa::avx512;
    height_ =
        k_.isa() == Isa::baseline ? k_.knob("tile_rows", {2, 3}) : k_.knob("tile_rows", {6, 4, 8});
    width_ = wide ? k_.knob("tile_panels", {4, 2, 3}) : k_.knob("tile_panels", {1, 2});
    if (rows_.is_constant()) height_ = std::clamp<int>(min(rows_, height_).value(), 1, height_);
    if (columns_.is_constant()) {
      width_ = std::clamp<int>(min(panel_count(), width_).value(), 1, width_);
    }
  }

  /// Blocks whose rows together fill about a quarter of a megabyte, and so stay in the L2 cache.
  [[nodiscard]] RowBlocks all_rows() const {
    const Dim row_bytes = max(product(depth_) * size_of(stage_.type.dtype), 1);
    const int64_t fit = row_bytes.is_constant() ? (int64_t{1} << 18) / row_bytes.value() : 0;
    const int size = static_cast<int>(std::clamp<int64_t>(fit, 144, 384)) / height_ * height_;
    return {
        size,
        [this, size](const Expr& block) { return Halide::min(Expr(rows_) - block * size, size); },
        [size](const Expr& block, const Expr& j) { return block * size + j; }};
  }

  [[nodiscard]] Dim panel_count() const { return ceil_div(columns_, lanes_); }
  [[nodiscard]] Dim block_count() const { return ceil_div(rows_, blocks_.size); }
  [[nodiscard]] Dim row_tile_count() const { return ceil_div(min(rows_, blocks_.size), height_); }

  [[nodiscard]] Index element(const Expr& matrix, const Expr& row, const Expr& column) const {
    Index at(stage_.type.rank(), column);
    for (const auto& [axes, flat] : {std::pair(form_.batch, matrix), {form_.rows, row}}) {
      const Index coordinates = unravel(flat, only(stage_.type.shape, axes));
      for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
    }
    return at;
  }

  /// The column factor as [matrix, panel, depth…, lane]. Spare lanes repeat the last column.
  [[nodiscard]] Tensor pack() const {
    const Shape shape = joined(joined(Shape{matrices_, panel_count()}, depth_), {lanes_});
    return compute("panels", shape, [&](const Index& i) {
      const auto factor = [&](const Expr& column) {
        return form_.factors(stage_, element(i[0], 0, column), {i.begin() + 2, i.end() - 1}).second;
      };
      const Expr column = i[1] * lanes_ + i.back();
      if (columns_ % lanes_ == 0) return factor(column);
      return ir::branch(i[1] < columns_ / lanes_, factor(column),
                        factor(Halide::min(column, columns_ - 1)));
    });
  }

  void place_panels(const Tensor& panels, const Halide::LoopLevel& level) const {
    std::vector<Halide::VarOrRVar> order{axis_var(panels.rank() - 1), axis_var(1)};
    for (int axis = panels.rank() - 2; axis > 1; --axis) order.emplace_back(axis_var(axis));
    panels.func()
        .compute_at(level)
        .bound(order[0].var, 0, lanes_)
        .reorder(order)
        .vectorize(order[0]);
  }

  /// The row factor as [matrix, block, row tile, row, depth…]. Spare rows repeat the last one.
  [[nodiscard]] Tensor row_factor() const {
    const Shape tiles{matrices_, block_count(), row_tile_count(), height_};
    return compute("lines", joined(tiles, depth_), [&](const Index& i) {
      const Expr j = Halide::min(i[2] * height_ + i[3], blocks_.count(i[1]) - 1);
      const Index at = element(i[0], blocks_.row(i[1], j), 0);
      return form_.factors(stage_, at, {i.begin() + 4, i.end()}).first;
    });
  }

  /// Whether the rows are plain loads at a fixed stride along the depth.
  static bool is_in_place(const Tensor& lines) {
    const std::optional<ir::Read> read = ir::as_read(ir::expand(lines(axis_vars(lines.rank()))));
    return read && std::ranges::all_of(read->index, [&](const Expr& coordinate) {
             const Axes axes = axes_in(coordinate, lines.rank());
             return axes.empty() || axes.back() < 4 || !ir::as_variable(coordinate).empty();
           });
  }

  /// The last tile of a block may have few rows, so there is a loop for every other height.
  [[nodiscard]] Tensor accumulate(const Tensor& lines, const Tensor& panels) const {
    const Index i = axis_vars(tile_rank);
    const Tensor sums(stage("sums"), {stage_.type.dtype,
                                      {matrices_, block_count(), row_tile_count(),
                                       ceil_div(panel_count(), width_), height_, width_, lanes_}});
    Halide::Func func = sums.func();
    func(halide_order(i)) = literal(stage_.type.dtype, 0);

    const Expr rows_left = blocks_.count(i[block_axis]) - i[row_tile_axis] * height_;
    const Expr panel = Halide::min(i[column_tile_axis] * width_ + i[panel_axis], panel_count() - 1);
    const int unrolling = k_.knob("unroll", {2, 1, 4});
    for (int height = height_; height > 0; height -= 2) {
      Halide::RDom loop =
          domain(joined(Index{height}, halide_order({depth_.begin(), depth_.end()})));
      if (height < height_) loop.where(rows_left <= height);
      if (height > 2) loop.where(rows_left > height - 2);
      const Index variables = variables_of(loop);
      const Index depth = halide_order({variables.begin() + 1, variables.end()});
      const Index at = with(i, row_axis, loop[0]);
      func(halide_order(at)) = mul_add(
          lines(joined(Index{i[matrix_axis], i[block_axis], i[row_tile_axis], loop[0]}, depth)),
          panels(joined(joined(Index{i[matrix_axis], panel}, depth), {i[lane_axis]})), sums(at));

      std::vector<Halide::VarOrRVar> order = inside(axis_var(panel_axis), loop);
      order.insert(order.begin(), axis_var(lane_axis));
      Halide::Stage update = last_update(func);
      update.reorder(order).vectorize(order[0]).unroll(order[1]).unroll(loop[0]);
      if (height == height_ && unrolling > 1) {
        const Halide::RVar steps("steps");
        const Halide::RVar step("step");
        update.split(loop[1], steps, step, unrolling, TailStrategy::GuardWithIf).unroll(step);
      }
    }
    return sums;
  }

  Levels store(const Tensor& tile, bool prepacked) const {
    const Dim tiles = tile.extent(column_tile_axis);
    const Dim group_tiles = min(tiles, std::max(k_.knob("group_panels", {4, 8, 16}) / width_, 1));
    const Dim groups = ceil_div(tiles, max(group_tiles, 1));
    // Each chunk packs its columns again, so rows are split only as far as the threads need.
    const Dim chunk_blocks =
        prepacked ? 1 : ceil_div(block_count(), ceil_div(8, max(groups * matrices_, 1)));
    Halide::RDom loop =
        domain({lanes_, width_, height_, group_tiles, row_tile_count(), chunk_blocks, groups,
                ceil_div(block_count(), max(chunk_blocks, 1)), matrices_});
    const auto [lane, panel, row, in_group, row_tile, in_chunk, group, chunk, matrix] =
        std::array{loop[0], loop[1], loop[2], loop[3], loop[4], loop[5], loop[6], loop[7], loop[8]};

    const Expr block = chunk * chunk_blocks + in_chunk;
    const Expr column_tile = group * group_tiles + in_group;
    const Expr j = row_tile * height_ + row;
    const Expr column = (column_tile * width_ + panel) * lanes_ + lane;
    loop.where(block < block_count());
    loop.where(row_tile * height_ < blocks_.count(block));
    loop.where(column_tile < tiles);
    loop.where(j < blocks_.count(block));
    if (columns_ % (width_ * lanes_) != 0) loop.where(column < columns_);

    Halide::Stage update = k_.write(element(matrix, blocks_.row(block, j), column), stage_,
                                    tile({matrix, block, row_tile, column_tile, row, panel, lane}));
    update.vectorize(lane).never_partition_all();
    const Shape work =
        joined(depth_, {min(rows_, chunk_blocks * blocks_.size), group_tiles * width_ * lanes_});
    const Halide::VarOrRVar task =
        parallelize(update, {group, chunk, matrix}, work, multiply_adds_per_task);
    return {{k_.output(), task}, {k_.output(), row_tile}, {k_.output(), in_group}};
  }

  Kernel& k_;
  const Stage& stage_;
  Contraction form_;
  Shape depth_;
  Dim matrices_, rows_, columns_;
  int lanes_;
  int height_ = 1;  // of a tile, in rows
  int width_ = 1;   // of a tile, in panels
  RowBlocks blocks_{};
};

}  // namespace

void schedule_contraction(Kernel& k, const Stage& stage, const std::optional<RowBlocks>& rows) {
  require(as_contraction(stage).has_value(), "stage {:?} is no matrix product", stage.name);
  TiledProduct(k, stage, rows).schedule();
}

}  // namespace fusewright
