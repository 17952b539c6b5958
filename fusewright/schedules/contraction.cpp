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

#include <fusewright/dsl/halide_ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

// A panel is one cache line wide on every instruction set, so all share one copy of the weights.
constexpr int panel_bytes = 64;
constexpr int64_t multiply_adds_per_task = 1 << 16;

/// The loops, outermost first. They are also the axes of the stages that hold a tile: indexed by
/// the bare loop variables, those stages have bounds that Halide cannot get wrong.
enum Loop : uint8_t {
  matrix,
  chunk,
  group,
  block_in_chunk,
  row_tile,
  tile_in_group,
  row,
  panel,
  lane,
  loop_count
};

/// `unravel` without a remainder, which Halide bounds by its whole range even for a single `flat`.
/// A stage that is stored for one matrix would then be computed for every head.
Index unravel_point(Expr flat, const Shape& shape) {
  Index at(shape.size());
  for (size_t axis = shape.size(); axis-- > 1;) {
    const Expr extent = max(shape[axis], 1);
    const Expr outer = flat / extent;
    at[axis] = Halide::clamp(flat - outer * extent, 0, extent - 1);
    flat = outer;
  }
  if (!at.empty()) at[0] = std::move(flat);
  return at;
}

/// One of the products in the loop nest.
struct Product {
  explicit Product(const Stage* stage)
      : stage(stage),
        form(as_contraction(*stage).value()),
        depth(stage->reduction.value().extents()) {}

  const Stage* stage;
  Contraction form;
  Shape depth;
};

class TiledProducts {
 public:
  TiledProducts(Kernel& k, const std::vector<const Stage*>& stages, Contraction form,
                const ProductOptions& options)
      : k_(k),
        products_(stages.begin(), stages.end()),
        type_(stages[0]->type),
        form_(std::move(form)),
        rows_once_(options.rows_once),
        matrices_(product(only(type_.shape, form_.batch))),
        rows_(product(only(type_.shape, form_.rows))),
        columns_(type_.shape[form_.column]),
        lanes_(panel_bytes / size_of(type_.dtype)),
        panel_count_(ceil_div(columns_, lanes_)) {
    choose_tile();
    blocks_ = options.rows ? *options.rows : all_rows();
  }

  ProductLoops schedule() {
    std::vector<Tensor> panels;
    panels.reserve(products_.size());
    for (const Product& each : products_) panels.push_back(pack(each));
    choose_loops(std::ranges::all_of(panels, [&](const Tensor& t) { return k_.is_constant(t); }));
    std::map<const Stage*, Tensor> tiles;
    for (size_t i = 0; i < products_.size(); ++i) {
      tiles.emplace(products_[i].stage, tile_of(products_[i], panels[i]));
    }
    store(tiles);
    levels_.height = height_;
    return levels_;
  }

 private:
  /// The loops that the stages are placed in are defined afterwards, by `store`.
  Tensor tile_of(const Product& product, const Tensor& panels) {
    const bool prepacked = k_.is_constant(panels);
    const Tensor lines = row_factor(product);
    const bool staged = rows_once_ || !is_in_place(product, lines);
    const Tensor sums = accumulate(product, lines, prepacked ? k_.precompute(panels) : panels);
    // Passing through the stack lets the epilogue be a loop, which compiles much faster.
    Tensor tile = compute("tile", loops_, [&](const Index& i) { return may_be_nan(sums(i)); });
    for (Halide::Func func : {tile.func(), sums.func()}) {
      func.compute_at(tile_level_);
      for (const int axis : {row, panel, lane}) func.bound(axis_var(axis), 0, loops_[axis]);
      func.vectorize(axis_var(lane)).unroll(axis_var(panel)).unroll(axis_var(row));
    }
    if (!prepacked) place_panels(panels);
    if (staged) {
      vectorize_rows(k_, lines.func().compute_at(levels_.row_tile), axis_var(lines.rank() - 1));
      levels_.row = {lines.func(), axis_var(row)};
    }
    return tile;
  }

  static int at_most(int count, const Dim& limit) {
    return limit.is_constant() ? static_cast<int>(std::clamp<int64_t>(limit.value(), 1, count))
                               : count;
  }

  // The accumulators must leave registers for one row of the panels and a broadcast.
  void choose_tile() {
    using Choices = std::vector<int>;
    const Choices heights = k_.isa() == Isa::baseline ? Choices{2, 3} : Choices{6, 4, 8};
    Choices widths = k_.isa() == Isa::avx512 ? Choices{4, 2, 3, 1} : Choices{1, 2, 4};
    // One panel of so few rows has too few sums to hide the latency of a multiply-add.
    if (k_.isa() == Isa::avx2 && (2 - rows_).is_nonnegative()) std::swap(widths[0], widths[1]);
    height_ = at_most(k_.knob("tile_rows", heights), rows_);
    width_ = at_most(k_.knob("tile_panels", widths), panel_count_);
  }

  /// Blocks whose rows together fill about a quarter of a megabyte, and so stay in the L2 cache.
  [[nodiscard]] RowBlocks all_rows() const {
    const Dim row_bytes = max(product(products_[0].depth) * size_of(type_.dtype), 1);
    const int64_t fit = row_bytes.is_constant() ? (int64_t{1} << 18) / row_bytes.value() : 0;
    const int size = static_cast<int>(std::clamp<int64_t>(fit, 144, 384)) / height_ * height_;
    return {
        size,
        [this, size](const Expr& block) { return Halide::min(Expr(rows_) - block * size, size); },
        [size](const Expr& block, const Expr& j) { return block * size + j; }};
  }

  void choose_loops(bool prepacked) {
    const Dim tiles = ceil_div(panel_count_, width_);
    const Dim group_tiles =
        rows_once_ ? tiles
                   : at_most(std::max(k_.knob("group_panels", {4, 8, 16}) / width_, 1), tiles);
    const Dim groups = rows_once_ ? 1 : ceil_div(tiles, group_tiles);
    const Dim blocks = ceil_div(rows_, blocks_.size);
    // Each chunk packs its columns again, so rows are split only as far as the threads need.
    const Dim chunk_blocks =
        prepacked ? 1 : ceil_div(blocks, ceil_div(8, max(groups * matrices_, 1)));
    loops_ = {matrices_,
              ceil_div(blocks, max(chunk_blocks, 1)),
              groups,
              chunk_blocks,
              ceil_div(min(rows_, blocks_.size), height_),
              group_tiles,
              height_,
              width_,
              lanes_};
  }

  // Where an index over the loops points.
  [[nodiscard]] Expr block_at(const Index& i) const {
    return i[chunk] * loops_[block_in_chunk] + i[block_in_chunk];
  }
  [[nodiscard]] Expr rows_left_at(const Index& i) const {
    return blocks_.count(block_at(i)) - i[row_tile] * height_;
  }
  [[nodiscard]] Expr first_panel_at(const Index& i) const {
    return (i[group] * loops_[tile_in_group] + i[tile_in_group]) * width_;
  }

  [[nodiscard]] Index element(const Expr& which, const Expr& line, const Expr& column) const {
    Index at(type_.rank(), column);
    const Index coordinates = joined(unravel_point(which, only(type_.shape, form_.batch)),
                                     unravel(line, only(type_.shape, form_.rows)));
    const Axes axes = joined(form_.batch, form_.rows);
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
    return at;
  }

  /// The column factor as [matrix, panel, depth…, lane]. Spare lanes repeat the last column.
  [[nodiscard]] Tensor pack(const Product& product) const {
    const Shape shape = joined(joined(Shape{matrices_, panel_count_}, product.depth), {lanes_});
    return compute("panels", shape, [&](const Index& i) {
      const auto factor = [&](const Expr& column) {
        return product.form
            .factors(*product.stage, element(i[0], 0, column), {i.begin() + 2, i.end() - 1})
            .second;
      };
      const Expr column = i[1] * lanes_ + i.back();
      if (columns_ % lanes_ == 0) return factor(column);
      return ir::branch(i[1] < columns_ / lanes_, factor(column),
                        factor(Halide::min(column, columns_ - 1)));
    });
  }

  void place_panels(const Tensor& panels) const {
    std::vector<Halide::VarOrRVar> order{axis_var(panels.rank() - 1), axis_var(1)};
    for (int axis = panels.rank() - 2; axis > 1; --axis) order.emplace_back(axis_var(axis));
    panels.func()
        .compute_at(levels_.task)
        .bound(order[0].var, 0, lanes_)
        .reorder(order)
        .vectorize(order[0]);
  }

  /// The row factor, over the loops down to `row` and then the depth. Spare rows repeat the last.
  [[nodiscard]] Tensor row_factor(const Product& product) const {
    return compute(
        "lines", joined(only(loops_, axis_range(0, panel)), product.depth), [&](const Index& i) {
          const Expr j = i[row_tile] * height_ + Halide::min(i[row], rows_left_at(i) - 1);
          const Index at = element(i[matrix], blocks_.row(block_at(i), j), 0);
          return product.form.factors(*product.stage, at, {i.begin() + panel, i.end()}).first;
        });
  }

  /// Whether the rows are plain loads at a fixed stride along the depth.
  static bool is_in_place(const Product& product, const Tensor& lines) {
    const std::optional<ir::Read> read = ir::as_read(ir::expand(lines(axis_vars(lines.rank()))));
    if (product.form.windowed) return read.has_value();
    return read && std::ranges::all_of(read->index, [&](const Expr& coordinate) {
             const Axes axes = axes_in(coordinate, lines.rank());
             return axes.empty() || axes.back() <= row || !ir::as_variable(coordinate).empty();
           });
  }

  /// The last tile of a block may have few rows, so there is a loop for every other height.
  [[nodiscard]] Tensor accumulate(const Product& product, const Tensor& lines,
                                  const Tensor& panels) const {
    const Index i = axis_vars(loop_count);
    const Tensor sums(stage("sums"), {type_.dtype, loops_});
    Halide::Func func = sums.func();
    func(halide_order(i)) = literal(type_.dtype, 0);

    const Expr which_panel = Halide::min(first_panel_at(i) + i[panel], panel_count_ - 1);
    // Halide would solve a signed comparison for the tile, and then lose sight of there being one.
    const Expr rows_left = cast(DType::u32, rows_left_at(i));
    const int unrolling = k_.knob("unroll", {4, 2, 1});
    for (int height = height_; height > 0; height -= 2) {
      Halide::RDom loop =
          domain(joined(Index{height}, halide_order({product.depth.begin(), product.depth.end()})));
      if (height < height_) loop.where(rows_left <= height);
      if (height > 2) loop.where(rows_left > height - 2);
      const Index variables = variables_of(loop);
      const Index depth = halide_order({variables.begin() + 1, variables.end()});
      const Index at = with(i, row, loop[0]);
      // The rows are the same for every tile of a group.
      const Index line = with(only(at, axis_range(0, panel)), tile_in_group, 0);
      func(halide_order(at)) = mul_add(
          lines(joined(line, depth)),
          panels(joined(joined(Index{i[matrix], which_panel}, depth), {i[lane]})), sums(at));

      const auto order =
          joined(std::vector<Halide::VarOrRVar>{axis_var(lane)}, inside(axis_var(panel), loop));
      Halide::Stage update = last_update(func);
      update.reorder(order).vectorize(axis_var(lane)).unroll(axis_var(panel)).unroll(loop[0]);
      if (height == height_ && unrolling > 1) {
        const Halide::RVar steps("steps");
        const Halide::RVar step("step");
        update.split(loop[1], steps, step, unrolling, TailStrategy::GuardWithIf).unroll(step);
      }
    }
    return sums;
  }

  void store(const std::map<const Stage*, Tensor>& tiles) {
    Halide::RDom loops = domain(halide_order({loops_.begin(), loops_.end()}));
    const auto loop = [&](Loop which) { return loops[loop_count - 1 - which]; };
    const Index i = halide_order(variables_of(loops));
    const Expr column = (first_panel_at(i) + i[panel]) * lanes_ + i[lane];
    loops.where(rows_left_at(i) > 0);
    loops.where(first_panel_at(i) < panel_count_);
    loops.where(i[row] < rows_left_at(i));
    if (columns_ % (width_ * lanes_) != 0) loops.where(column < columns_);

    const Expr line = blocks_.row(block_at(i), i[row_tile] * height_ + i[row]);
    std::map<const Stage*, Expr> values;
    for (const auto& [stage, tile] : tiles) values[stage] = tile(i);
    Halide::Stage update = k_.write(element(i[matrix], line, column), values);
    update.vectorize(loop(lane)).never_partition_all();
    const Shape work = joined(products_[0].depth, {loops_.begin() + block_in_chunk, loops_.end()});
    const Halide::VarOrRVar task =
        parallelize(update, {loop(group), loop(chunk), loop(matrix)}, work, multiply_adds_per_task);
    levels_.task.set({k_.output(), task});
    levels_.row_tile.set({k_.output(), loop(row_tile)});
    tile_level_.set({k_.output(), loop(tile_in_group)});
  }

  Kernel& k_;
  std::vector<Product> products_;
  TensorType type_;
  Contraction form_;
  bool rows_once_;
  Dim matrices_, rows_, columns_;
  int lanes_;
  Dim panel_count_;
  int height_ = 1;  // of a tile, in rows
  int width_ = 1;   // of a tile, in panels
  RowBlocks blocks_{};
  Shape loops_;  // their extents
  ProductLoops levels_;
  Halide::LoopLevel tile_level_;
};

}  // namespace

std::optional<Contraction> common_form(const std::vector<const Stage*>& stages) {
  std::optional<Contraction> common;
  for (const Stage* stage : stages) {
    const std::optional<Contraction> form = as_contraction(*stage);
    if (!form || stage->type != stages[0]->type) return std::nullopt;
    if (!common) common = form;
    if (form->column != common->column) return std::nullopt;
    for (const int axis : form->batch) std::erase(common->rows, axis);
    common->batch =
        without(axis_range(0, stage->type.rank()), joined(common->rows, {form->column}));
  }
  return common && !common->rows.empty() ? common : std::nullopt;
}

ProductLoops schedule_products(Kernel& k, const std::vector<const Stage*>& stages,
                               const Contraction& form, const ProductOptions& options) {
  return TiledProducts(k, stages, form, options).schedule();
}

void schedule_contraction(Kernel& k, const Stage& stage, const std::optional<RowBlocks>& rows) {
  const std::optional<Contraction> form = as_contraction(stage);
  if (!form) fail("stage {:?} is no matrix product", stage.name);
  schedule_products(k, {&stage}, *form, {rows});
}

}  // namespace fusewright
