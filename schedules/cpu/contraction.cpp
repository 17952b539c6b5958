// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]). The GEMM main loop is `accumulate`.
//
//   task (parallel): one matrix of the batch, one chunk of row blocks, one group of columns
//     pack the group's columns into panels, unless that was done at compile time
//     row block, row tile
//       stage the tile's rows, unless they can be read in place
//       column tile: accumulate in registers, then run the epilogue and store
//
// Weights that are stored narrow are decoded into the task's panels. With very few rows that would
// cost more than the products, and they are decoded in the tile's registers.
//
// A tile skips the rows that its epilogue discards. Where data chooses the rhs among constant
// matrices, all of those are packed.
//
// Deep panels would not stay in the cache. Then the depth is cut into K blocks, and a task first
// runs the same loops for all K blocks but the last, adding to totals. The order in which an
// element is summed depends on the K blocks alone, and not on the tiles or the threads.
#include <algorithm>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/cpu/narrow_contraction.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/streamed_contraction.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>
#include <fusewright/schedules/packed_operand.h>
#include <fusewright/schedules/products.h>

namespace fusewright {
namespace {

using Halide::TailStrategy;

constexpr int64_t multiply_adds_per_task = 1 << 16;
constexpr int max_chunk_blocks = 12;  // bounds the totals

/// With so few rows, narrow weights are decoded in registers.
constexpr int thin_rows = 4;

/// The loops, outermost first.
enum Loop : uint8_t {
  matrix,
  chunk,
  group,
  k_block,
  block_in_chunk,
  row_tile,
  tile_in_group,
  row,
  panel,
  lane,
  loop_count
};

/// Whether the columns lie along the depth in memory, as those of a transposed matrix do.
bool is_transposed(const Stage& stage, const Contraction& form) {
  const Index depth = stage.reduction.value().variables();
  const Expr factor = form.factors(stage, axis_vars(stage.type.rank()), depth).second;
  return std::ranges::any_of(ir::reads_in(factor), [&](const ir::Read& read) {
    return !read.index.empty() &&
           ir::variables_in(read.index.back()).contains(ir::as_variable(depth.back()));
  });
}

/// One of the products in the loop nest.
struct Product {
  Product(Kernel& k, const Stage* stage, const Contraction& common, int64_t groups = 1)
      : stage(stage),
        form(groups == 1 ? as_contraction(*stage).value() : common),
        depth(stage->reduction.value().extents()) {
    if (groups > 1) {
      const Body first_tap = [&](const Index& i) {
        return form.factors(*stage, Index(stage->type.rank(), i[0]), Index(depth.size(), 0)).second;
      };
      is_constant = k.is_constant(compute("rhs", {stage->type.shape.back()}, first_tap));
      return;
    }
    Tensor rhs = rhs_of(*stage, common);
    is_constant = k.is_constant(rhs);
    if (!is_constant) find_choices(k, rhs);
    if (choices) rhs = *choices;
    narrow = PackedOperand::of(k, rhs, k.precision_of(*stage));
  }

  /// Which of the constant matrices is the rhs of a matrix of the batch.
  [[nodiscard]] Expr choose(const Expr& matrix) const {
    return choices ? ir::expand(ir::substitute(selector, axis_vars(1), {matrix})) : matrix;
  }

  const Stage* stage;
  Contraction form;
  Shape depth;
  bool is_constant = false;  ///< Of its rhs, or of the choices for it.
  std::optional<PackedOperand> narrow;
  std::optional<Tensor> choices;
  Expr selector;

 private:
  void find_choices(const Kernel& k, const Tensor& rhs) {
    const Expr value = ir::expand(rhs(axis_vars(rhs.rank())));
    const std::optional<Selector> found = find_selector(value, {0}, rhs.rank());
    if (!found) return;
    const Tensor all = compute("choices", with(rhs.shape(), 0, found->count), [&](const Index& i) {
      return ir::replace(value, found->coordinate, i[0]);
    });
    is_constant = k.is_constant(all);
    if (!is_constant) return;
    choices = all;
    selector = found->coordinate;
  }
};

/// Where the stages of a tile are computed. The loops are defined afterwards.
struct Levels {
  void set(const Halide::Func& func, const LoopNest& nest, const Halide::VarOrRVar& packing) {
    pack.set({func, packing});
    rows.set({func, nest[row_tile]});
    tile.set({func, nest[tile_in_group]});
  }

  Halide::LoopLevel pack, rows, tile;
};

class TiledProducts {
 public:
  TiledProducts(Kernel& k, const std::vector<const Stage*>& stages, Contraction form,
                const std::optional<RowBlocks>& rows, int64_t groups = 1)
      : k_(k),
        type_(stages[0]->type),
        form_(std::move(form)),
        groups_(groups),
        matrices_(groups * product(only(type_.shape, form_.batch))),
        rows_(product(only(type_.shape, form_.rows))),
        columns_(type_.shape[form_.column] / groups),
        lanes_(panel_lanes()),
        panel_count_(ceil_div(columns_, lanes_)) {
    for (const Stage* stage : stages) products_.emplace_back(k, stage, form_, groups);
    const auto is_narrow = [](const Product& each) {
      return each.narrow && each.depth.size() == 1;
    };
    is_thin_ =
        !rows && std::ranges::any_of(products_, is_narrow) && k.trace().when(thin_rows - rows_);
    choose_tile();
    blocks_ = rows ? *rows : all_rows();
    const Index any =
        with(axis_vars(type_.rank()), form_.column, ir::placeholder(DType::i32, "any"));
    // Rows that are given have been chosen already.
    discards_ =
        ir::holds_throughout(rows ? literal(DType::boolean, 0) : !when_needed(k, stages, any),
                             {{"any", {any_column(), any_column() + width_ * lanes_}}});
  }

  void schedule() {
    choose_loops();
    store();
  }

 private:
  static Expr any_column() { return ir::placeholder(DType::i32, "first_column"); }

  /// Whether a tile reads its panels straight from the weights.
  [[nodiscard]] bool is_prepacked(const Product& product) const {
    return product.is_constant && (!product.narrow || is_thin_);
  }

  /// One tile of sums over one K block, plus any `totals` of the earlier ones. Passing through the
  /// stack lets the epilogue be a loop, which compiles much faster.
  Tensor tile_of(const Product& product, const Levels& levels, bool is_last_k_block,
                 const std::optional<Tensor>& totals = std::nullopt) {
    const Tensor panels = pack(product);
    const bool prepacked = is_prepacked(product);
    const Tensor lhs = staged_lhs(product);
    const bool staged = !is_in_place(product, lhs);
    const bool is_stored = product.is_constant && !product.narrow;
    const Tensor sums = accumulate(product, lhs, is_stored ? k_.precompute(panels) : panels,
                                   rows_needed(levels.tile), is_last_k_block);
    Tensor tile = compute("tile", loops_, [&](const Index& i) {
      Expr own = may_be_nan(sums(is_last_k_block ? with(i, k_block, k_blocks_ - 1) : i));
      if (!totals) return own;
      return ir::branch(Expr(k_blocks_) == 1, own, combine(Combiner::sum, (*totals)(i), own));
    });
    // Only inside the tile's own loops is Halide sure to see that the sums fit in registers.
    tile.func().compute_at(levels.tile);
    sums.func().compute_at(tile.func(), axis_var(takes_panels_in_turn_ ? panel : tile_in_group));
    for (Halide::Func func : {tile.func(), sums.func()}) {
      for (const int axis : {row, lane}) func.bound(axis_var(axis), 0, loops_[axis]);
      func.vectorize(axis_var(lane)).unroll(axis_var(row));
      if (takes_panels_in_turn_) {
        func.reorder(axis_var(row), axis_var(panel));
      } else {
        func.bound(axis_var(panel), 0, width_).unroll(axis_var(panel));
      }
    }
    if (!prepacked) place_panels(product, panels, levels.pack);
    if (staged) place_lhs(lhs, levels.rows);
    return tile;
  }

  /// A panel is one line wide on every instruction set, so all share one copy of the weights.
  /// A group that would leave half a line empty has panels of half a line, or one of a line and a
  /// half.
  [[nodiscard]] int panel_lanes() const {
    const int line = line_bytes / size_of(type_.dtype);
    const Dim spare = ceil_div(columns_, line) * line - columns_;
    if (groups_ == 1 || !(spare - line / 2).is_nonnegative()) return line;
    return columns_ == line * 3 / 2 ? line * 3 / 2 : line / 2;
  }

  [[nodiscard]] bool has_long_epilogue() const {
    return gains_by_interleaving(ir::expand(k_.results()[0](axis_vars(k_.rank()))));
  }

  void choose_tile() {
    const auto [height, width] =
        choose_register_tile(k_, rows_, panel_count_, (lanes_ - 1) / k_.lanes(type_.dtype) + 1);
    height_ = height;
    width_ = width;
    if (is_thin_) {
      height_ = std::min(height_, k_.isa() >= Isa::avx512 ? thin_rows : 2);
      width_ = at_most(k_.lanes() / 4, panel_count_);
    } else if (k_.isa() == Isa::avx2 && width_ == 1 && has_long_epilogue()) {
      // On the two vectors of one panel, such an epilogue would wait for its own results.
      for (const int count : {3, 2}) width_ = columns_ % (count * lanes_) == 0 ? count : width_;
      takes_panels_in_turn_ = width_ > 1;
    }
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

  /// Every row tile reads a group's panels again, so they should stay in the L2 cache, beside the
  /// next group's. An lhs that is staged costs more to stage again.
  int group_panels(bool prepacked) {
    std::vector choices{4, 8, 16, 2, 1};
    const Product& first = products_[0];
    if (prepacked && is_constant(first.depth) && rows_ != 1 && has_plain_lhs(first)) {
      const double bytes =
          typical_value(product(first.depth)) * line_bytes * static_cast<double>(products_.size());
      const auto fits = [&](int panels) {
        return panels == 1 || 2.5 * panels * bytes <= l2_bytes(k_.isa());
      };
      const auto best = std::ranges::find_if(choices, fits);
      std::rotate(choices.begin(), best, best + 1);
    }
    return k_.knob("group_panels", choices);
  }

  [[nodiscard]] bool has_plain_lhs(const Product& product) const {
    const Index depth = product.stage->reduction.value().variables();
    return ir::as_read(product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first)
        .has_value();
  }

  void choose_loops() {
    const bool prepacked =
        std::ranges::all_of(products_, [&](const Product& each) { return is_prepacked(each); });
    const bool is_constant = std::ranges::all_of(products_, &Product::is_constant);
    const Shape& depth = products_[0].depth;
    // Packed weights need no K blocks, unless one running sum over them would drift.
    const bool is_long = (depth[0] - 8 * max_f32_chain - 1).is_nonnegative();
    if ((!is_constant || is_long) && products_.size() == 1 && depth.size() == 1 &&
        !(512 - depth[0]).is_nonnegative()) {
      const int usual = is_constant ? max_f32_chain
                                    : k_.knob("slab_depth", k_.isa() >= Isa::avx512
                                                                ? std::vector{512, 256, 1024}
                                                                : std::vector{256, 512, 1024});
      // The totals are a running sum too, so very deep products get deeper blocks.
      k_blocks_ = min(max((depth[0] + usual / 2) / usual, 1), max_f32_chain);
    }
    const Dim tiles = ceil_div(columns_, width_ * lanes_);
    const Dim blocks = ceil_div(rows_, blocks_.size);
    // A wider group reads and writes longer runs. Shallow panels are so small that it can have
    // more.
    const int least = at_most(std::max(group_panels(prepacked) / width_, 1), tiles);
    const Dim shallow = 1024 / width_ / max(product(depth), 1);
    Dim group_tiles = max(min(shallow, tiles), least);
    Dim chunk_blocks = 1;
    if (!prepacked) {
      // Each group stages its rows again, and each chunk packs its columns, so both are split only
      // as far as the threads need.
      const Dim tasks = parts_of(wanted_tasks(k_), matrices_);
      const Dim most = max(shallow, is_constant ? 1 : 16 / width_);
      if (tiles != least) group_tiles = max(min(parts_of(tiles, tasks), most), least);
      if (blocks != 1)
        chunk_blocks = min(parts_of(blocks, parts_of(tasks, tiles)), max_chunk_blocks);
    }
    loops_ = {matrices_,
              parts_of(blocks, chunk_blocks),
              parts_of(tiles, group_tiles),
              k_blocks_,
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
  /// The same, less the rows at the end of the tile that the epilogue discards. It is a stage, at
  /// `level`, because Halide is slow to simplify so long a condition round each of a tile's loops.
  [[nodiscard]] Expr rows_needed(const Halide::LoopLevel& level) const {
    const Index at = axis_vars(row);
    if (ir::is_never(discards_)) return rows_left_at(at);
    const Tensor count =
        reduce("rows_needed", Combiner::max, only(loops_, axis_range(0, panel)), {row},
               [&](const Index& i) {
                 const Expr line =
                     Halide::min(i[row_tile] * height_ + i[row], blocks_.count(block_at(i)) - 1);
                 const Index first = element(i[matrix], blocks_.row(block_at(i), line), 0);
                 const Expr is_discarded =
                     ir::substitute(discards_, joined(axis_vars(type_.rank()), {any_column()}),
                                    joined(first, {first_panel_at(i) * lanes_}));
                 return Halide::select(is_discarded, 0, Halide::min(i[row] + 1, rows_left_at(i)));
               });
    count.func().compute_at(level);
    return count(at);
  }
  [[nodiscard]] Expr has_row(const Index& i, const Expr& in_tile) const {
    return is_below(i[row_tile] * height_ + in_tile, Halide::max(blocks_.count(block_at(i)), 0));
  }
  [[nodiscard]] Expr first_panel_at(const Index& i) const {
    return (i[group] * loops_[tile_in_group] + i[tile_in_group]) * width_;
  }

  [[nodiscard]] Index element(const Expr& which, const Expr& line, const Expr& column) const {
    return form_.element(type_.shape, which, line,
                         groups_ == 1 ? column : which * columns_ + column);
  }

  /// The K blocks are equal, and a whole number of unrolled steps. The last also takes what is
  /// left.
  [[nodiscard]] Shape block_k(const Product& product) const {
    return k_blocks_ == 1 ? product.depth : Shape{product.depth[0] / (4 * k_blocks_) * 4};
  }
  [[nodiscard]] Dim left_over(const Product& product) const {
    return k_blocks_ == 1 ? 0 : product.depth[0] % (4 * k_blocks_);
  }
  [[nodiscard]] Shape staged_depth(const Product& product) const {
    const Shape depth = block_k(product);
    return with(depth, 0, depth[0] + left_over(product));
  }

  [[nodiscard]] Index in_k_block(const Product& product, const Expr& which, Index depth) const {
    if (k_blocks_ != 1) depth[0] += which * block_k(product)[0];
    return depth;
  }

  [[nodiscard]] std::pair<Expr, Expr> factors(const Product& product, const Index& at,
                                              const Expr& which_k_block, const Index& depth) const {
    return product.form.factors(*product.stage, at, in_k_block(product, which_k_block, depth));
  }

  /// The rhs as [matrix, K block, panel, depth…, lane]. Spare lanes repeat the last column.
  [[nodiscard]] Tensor pack(const Product& product) const {
    const bool packs_choices = product.choices && !product.narrow;
    const Shape outer{packs_choices ? product.choices->extent(0) : matrices_, k_blocks_,
                      panel_count_};
    return compute("panels", joined(joined(outer, staged_depth(product)), {lanes_}),
                   [&](const Index& i) {
                     if (product.narrow) {
                       Expr position = i[1];
                       for (size_t axis = 0; axis < product.depth.size(); ++axis)
                         position = position * block_k(product)[axis] + i[3 + axis];
                       return product.narrow->at(product.choose(i[0]), position, i[2], i.back());
                     }
                     const auto factor = [&](const Expr& column) {
                       const Index depth(i.begin() + 3, i.end() - 1);
                       if (!packs_choices)
                         return factors(product, element(i[0], 0, column), i[1], depth).second;
                       const Index at =
                           joined(joined(Index{i[0]}, in_k_block(product, i[1], depth)), {column});
                       return ir::expand((*product.choices)(at));
                     };
                     const Expr column = i[2] * lanes_ + i.back();
                     if (columns_ % lanes_ == 0) return factor(column);
                     const Expr clamped = factor(Halide::min(column, columns_ - 1));
                     return product.is_constant || is_transposed(*product.stage, product.form)
                                ? clamped
                                : ir::branch(i[2] < columns_ / lanes_, factor(column), clamped);
                   });
  }

  void place_panels(const Product& product, const Tensor& panels,
                    const Halide::LoopLevel& level) const {
    const int last = panels.rank() - 1;
    Halide::Func func = panels.func().compute_at(level);
    if (product.narrow) {
      func.bound(axis_var(last), 0, lanes_).vectorize(axis_var(last));
      const Halide::Var in_word("in_word");
      if (const int count = product.narrow->k_pack();
          count > 1 && panels.extent(last - 1) % count == 0) {
        func.bound(axis_var(last - 1), 0, panels.extent(last - 1))
            .split(axis_var(last - 1), axis_var(last - 1), in_word, count)
            .unroll(in_word);
      }
      return;
    }
    if (is_transposed(*product.stage, product.form))
      return transpose_in_registers(k_, panels, last - 1);
    std::vector<Halide::VarOrRVar> order{axis_var(last), axis_var(2)};
    for (int axis = last - 1; axis > 2; --axis) order.emplace_back(axis_var(axis));
    func.bound(order[0].var, 0, lanes_).reorder(order).vectorize(order[0]);
    func.bound_storage(axis_var(last - 1), odd(panels.extent(last - 1)));
    if (k_blocks_ == 1) return;

    // The runs that it reads are too short for the CPU to see the next coming.
    const Index i = axis_vars(last + 1);
    const Index at = element(i[0], 0, i[2] * lanes_);
    constexpr int ahead = 8;
    const auto read = ir::reads_in(factors(product, at, i[1], {i[3] + ahead}).second);
    if (read.size() != 1 || !may_be_large(k_, read[0])) return;
    ir::edit_first_value(func,
                         [&](const Expr& value) { return with_prefetch(k_, read[0], 0, value); });
  }

  /// The lhs, over the loops down to `row` and then the depth. Spare rows repeat the last.
  [[nodiscard]] Tensor staged_lhs(const Product& product) const {
    const Shape shape = joined(only(loops_, axis_range(0, panel)), staged_depth(product));
    return compute("lhs", shape, [&](const Index& i) {
      const Expr j = Halide::min(i[row_tile] * height_ + i[row], blocks_.count(block_at(i)) - 1);
      const Index at = element(i[matrix], blocks_.row(block_at(i), j), 0);
      return factors(product, at, i[k_block], {i.begin() + panel, i.end()}).first;
    });
  }

  /// Staging one tile of rows fetches the next.
  void place_lhs(const Tensor& lhs, const Halide::LoopLevel& level) const {
    const Index i = axis_vars(lhs.rank());
    for (const ir::Read& read : ir::reads_in(ir::expand(lhs(with(i, row_tile, i[row_tile] + 1))))) {
      if (!may_be_large(k_, read) || read.index.empty() ||
          !ir::variables_in(read.index.back()).contains(ir::as_variable(i.back()))) {
        continue;
      }
      ir::edit_first_value(lhs.func(),
                           [&](const Expr& value) { return with_prefetch(k_, read, 0, value); });
    }
    vectorize_rows(k_, lhs.func().compute_at(level), axis_var(lhs.rank() - 1));
  }

  /// Whether the rows are plain loads at a fixed stride along the depth.
  [[nodiscard]] bool is_in_place(const Product& product, const Tensor& lhs) const {
    const std::optional<ir::Read> read = ir::as_read(ir::expand(lhs(axis_vars(lhs.rank()))));
    if (!read || product.form.windowed) return read.has_value();
    const Index depth = product.stage->reduction.value().variables();
    const Expr factor = product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first;
    return std::ranges::all_of(ir::as_read(factor).value().index, [&](const Expr& coordinate) {
      const auto varies = [&](const Expr& d) {
        return ir::variables_in(coordinate).contains(ir::as_variable(d));
      };
      return !ir::as_variable(coordinate).empty() || std::ranges::none_of(depth, varies);
    });
  }

  /// While the tiles of a block take their panels from the cache, they fetch from memory, at an
  /// even pace, the next group of packed weights or else the next matrix. After the last weights
  /// come those of the next kernel.
  [[nodiscard]] Expr fetching_ahead(const Product& product, const Tensor& panels, const Index& at,
                                    const Index& depth, const Expr& value) const {
    if (!product.is_constant && (matrices_ == 1 || k_blocks_ != 1)) return value;
    const Tensor& source =
        product.narrow ? product.narrow->stored(product.narrow->largest_part()) : panels;
    const int k_pack = product.narrow ? product.narrow->k_pack() : 1;
    const Index start = joined(Index{product.choose(at[matrix])}, Index(source.rank() - 1, 0));
    const std::optional<ir::Read> read = ir::as_read(ir::expand(source(start)));
    if (!read || !may_be_large(k_, *read)) return value;
    const int width = takes_panels_in_turn_ ? 1 : width_;
    const int count = width > 2 ? 2 : 1;  // lines at each step

    Expr step = cast(DType::i64, at[row_tile] * loops_[tile_in_group] + at[tile_in_group]);
    if (takes_panels_in_turn_) step = step * width_ + at[panel];
    for (size_t axis = 0; axis < depth.size(); ++axis) {
      step = step * product.depth[axis] + cast(DType::i64, depth[axis]);
    }
    const Dim pace = min(ceil_div(width * lanes_, max(loops_[row_tile], 1) * count), lanes_);
    const Dim stretch =
        loops_[tile_in_group] * width_ * lanes_ * fusewright::product(product.depth);
    const Expr offset =
        (at[group] + 1) * dim_as(DType::i64, stretch) + (step * count + at[row]) * pace;
    return ir::branch(at[row] < count && at[panel] % width == 0,
                      with_prefetch(k_, *read, offset / k_pack, value), value);
  }

  /// A thin product reads each weight once, so each panel is a stream from memory.
  [[nodiscard]] Expr streaming(const Product& product, const Index& at, const Expr& which_panel,
                               const Expr& depth, const Expr& value) const {
    const PackedOperand& narrow = product.narrow.value();
    const Tensor& source = narrow.stored(narrow.largest_part());
    const Expr position = (at[k_block] * block_k(product)[0] + depth) / narrow.k_pack();
    const ir::Read read =
        ir::as_read(ir::expand(source({product.choose(at[matrix]), which_panel, position, 0})))
            .value();
    if (!may_be_large(k_, read)) return value;
    // At the end of a short panel, the stream goes on in that of the next tile.
    const Dim length = source.extent(2) * lanes_;
    const int bytes = size_of(source.dtype());
    const Dim distance = length.value() * bytes > (16 << 10) ? Dim(2048 / bytes) : length * width_;
    const int steps_in_line = narrow.k_pack() * line_bytes / (lanes_ * bytes);
    return ir::branch(at[row] == 0 && depth % steps_in_line == 0,
                      with_prefetch(k_, read, distance, value), value);
  }

  /// The GEMM main loop, for one register tile and one K block:
  ///
  ///     for k in the K block
  ///       for row, panel (unrolled), lane (a vector)
  ///         sums[row, panel, lane] += lhs[row, k] * panels[panel, k, lane]
  ///
  /// `add` defines that loop for a tile of one height. The last tile of a block may have few rows,
  /// so there is such a loop for every other height, and one more for the depth that is left over.
  [[nodiscard]] Tensor accumulate(const Product& product, const Tensor& lhs, const Tensor& panels,
                                  const Expr& rows_left, bool is_last_k_block) const {
    const Index i = axis_vars(loop_count);
    Tensor sums(stage("accumulator"), {type_.dtype, loops_});
    Halide::Func func = sums.func();
    func(halide_order(i)) = literal(type_.dtype, 0);

    const Expr which_panel = Halide::min(first_panel_at(i) + i[panel], panel_count_ - 1);
    const bool decodes = is_thin_ && product.narrow;
    const auto add = [&](int height, const Shape& extents, const Dim& first,
                         const Expr& condition) {
      Halide::RDom loop =
          domain(joined(Index{height}, halide_order({extents.begin(), extents.end()})));
      loop.where(condition);
      const Index variables = variables_of(loop);
      Index depth = halide_order({variables.begin() + 1, variables.end()});
      depth.back() += first;
      const Index at = with(i, row, loop[0]);
      // The rows are the same for every tile of a group.
      const Index line = with(only(at, axis_range(0, panel)), tile_in_group, 0);
      const Expr which = product.narrow ? i[matrix] : product.choose(i[matrix]);
      Expr column = panels(joined(joined(Index{which, i[k_block], which_panel}, depth), {i[lane]}));
      if (decodes) {
        column = streaming(product, at, which_panel, depth[0], column);
      } else if (height > 2) {
        column = fetching_ahead(product, panels, at, depth, column);
      }
      func(halide_order(at)) = chained_mul_add(lhs(joined(line, depth)), column, sums(at));
      last_update(func)
          .reorder(
              joined(std::vector<Halide::VarOrRVar>{axis_var(lane)}, inside(axis_var(panel), loop)))
          .vectorize(axis_var(lane))
          .unroll(axis_var(panel))
          .unroll(loop[0]);
      return loop[1];
    };

    const int last = static_cast<int>(product.depth.size()) - 1;
    const Shape extents = block_k(product);
    // A step on AVX-512 is long enough by itself, and LLVM spills when it mixes several.
    const std::vector steps = k_.isa() >= Isa::avx512 ? std::vector{1, 2, 4} : std::vector{4, 2, 1};
    const int usual = k_.knob("unroll", steps);
    const int unrolling =
        at_most(decodes ? std::max(product.narrow->k_pack(), 4) : usual, extents[last]);
    for (int height = height_, lower = 0; height > 0; height = lower) {
      lower = decodes && height == 2 ? 1 : std::max(height - 2, 0);
      Expr condition = lower > 0 || !ir::is_never(discards_) ? is_below(lower, rows_left)
                                                             : Halide::cast<bool>(1);
      if (height < height_) condition = condition && is_below(rows_left, height + 1);
      const Halide::RVar innermost = add(height, extents, 0, condition);
      if ((height < height_ && !decodes) || unrolling == 1) continue;
      const Halide::RVar outer("outer");
      const Halide::RVar step("step");
      last_update(func)
          .split(innermost, outer, step, unrolling, TailStrategy::GuardWithIf)
          .unroll(step);
    }
    if (const Dim rest = left_over(product); is_last_k_block && rest != 0) {
      add(height_, {rest}, extents[last], Halide::cast<bool>(1));
    }
    return sums;
  }

  void skip_empty_tiles(LoopNest& nest) const {
    nest.loops.where(has_row(nest.index, 0));
    nest.loops.where(is_below(first_panel_at(nest.index), panel_count_));
  }

  /// The sums of all K blocks but the last, for the tiles of a task.
  Tensor earlier_k_blocks(const Product& product) {
    Levels levels;
    const Tensor tile = tile_of(product, levels, false);
    LoopNest nest(with(loops_, k_block, k_blocks_ - 1), axis_range(k_block, loop_count));
    skip_empty_tiles(nest);
    const Index& i = nest.index;
    Tensor totals(stage("totals"), tile.type());
    Halide::Func func = totals.func();
    func(halide_order(axis_vars(loop_count))) = Halide::undef(halide_type(type_.dtype));
    const Index at = with(i, k_block, 0);
    const Expr sum = tile(i);
    func(halide_order(at)) =
        ir::branch(i[k_block] == 0, sum, combine(Combiner::sum, totals(at), sum));
    func.compute_at(task_level_).update().allow_race_conditions();
    func.update().vectorize(nest[lane]).unroll(nest[panel]).unroll(nest[row]).never_partition_all();
    levels.set(func, nest, nest[k_block]);
    return totals;
  }

  void store() {
    Levels levels;
    // Before AVX-512 a masked store is slow. So each vector of a ragged panel has two unrolled
    // forms, of which the one that is not masked runs if it can.
    const bool avoids_masks = k_.isa() == Isa::avx2 && columns_ % lanes_ != 0;
    const int width = avoids_masks ? k_.lanes(type_.dtype) : lanes_;
    const Shape forms{lanes_ / width, columns_ % width == 0 ? 1 : 2, width};
    const Shape extents = avoids_masks ? joined(without(loops_, {lane}), forms) : loops_;
    const int last = static_cast<int>(extents.size()) - 1;
    LoopNest nest(extents, without(axis_range(0, last + 1), {k_block}));
    Index i = with(only(nest.index, axis_range(0, loop_count)), k_block, 0);
    if (avoids_masks) i[lane] = i[lane] * width + nest[last];
    const Expr first_column = (first_panel_at(i) + i[panel]) * lanes_;
    const Expr column = first_column + i[lane];
    skip_empty_tiles(nest);
    nest.loops.where(has_row(i, i[row]));
    if (avoids_masks) {
      const Expr start = first_column + nest[lane] * width;
      const Expr is_masked = nest[lane + 1] == 1;
      nest.loops.where(is_below(start, columns_));
      nest.loops.where(is_masked != is_below(start + width - 1, columns_));
      nest.loops.where(!is_masked || is_below(column, columns_));
    } else if (columns_ % lanes_ != 0) {
      nest.loops.where(is_below(column, columns_));
    } else if (panel_count_ % width_ != 0) {
      nest.loops.where(is_below(first_panel_at(i) + i[panel], panel_count_));
    }

    const Expr line = blocks_.row(block_at(i), i[row_tile] * height_ + i[row]);
    std::map<const Stage*, Expr> values;
    for (const Product& each : products_) {
      const std::optional totals =
          k_blocks_ == 1 ? std::nullopt : std::optional(earlier_k_blocks(each));
      values[each.stage] = tile_of(each, levels, true, totals)(i);
    }
    Halide::Stage update = k_.write(element(i[matrix], line, column), values);
    update.vectorize(nest[last]).never_partition_all();
    if (avoids_masks) update.unroll(nest[lane + 1]);
    if ((k_.isa() >= Isa::avx512 || takes_panels_in_turn_) && columns_ % (width_ * lanes_) == 0 &&
        has_long_epilogue()) {
      update.vectorize(nest[panel]);
    }
    const Shape work = joined(products_[0].depth, {loops_.begin() + block_in_chunk, loops_.end()});
    const Halide::VarOrRVar task =
        parallelize(update, {nest[group], nest[chunk], nest[matrix]}, work, multiply_adds_per_task);
    task_level_.set({k_.output(), task});
    levels.set(k_.output(), nest, task);
  }

  Kernel& k_;
  std::vector<Product> products_;
  TensorType type_;
  Contraction form_;
  int64_t groups_;  // of the columns, each with an lhs of its own
  Dim matrices_, rows_, columns_;
  int lanes_;
  Dim panel_count_;
  bool is_thin_ = false;
  bool takes_panels_in_turn_ = false;  // The registers hold one panel of the tile at a time.
  int height_ = 1;                     // of a tile, in rows
  int width_ = 1;                      // of a tile, in panels
  Dim k_blocks_ = 1;
  RowBlocks blocks_{};
  Expr discards_;  // of a row of the tile that starts at `any_column`
  Shape loops_;    // their extents
  Halide::LoopLevel task_level_;
};

}  // namespace

Tensor rhs_of(const Stage& stage, const Contraction& form) {
  const Shape& shape = stage.type.shape;
  const Shape depth = stage.reduction.value().extents();
  const Contraction own = as_contraction(stage).value();
  return compute(
      "rhs", joined(joined(Shape{product(only(shape, form.batch))}, depth), {shape[form.column]}),
      [&](const Index& i) {
        const Index at = form.element(shape, i[0], 0, i.back());
        return own.factors(stage, at, {i.begin() + 1, i.end() - 1}).second;
      });
}

void schedule_products(Kernel& k, const std::vector<const Stage*>& stages,
                       const Contraction& form) {
  if (try_narrow_contraction(k, stages, form)) return;
  if (stages.size() == 1 && try_streamed_contraction(k, *stages[0], form)) return;
  // Packing a transposed rhs for one row would cost more than its dot products.
  const auto has_rows_in_memory = [&](const Stage* stage) {
    const Shape depth = stage->reduction.value().extents();
    const bool is_dot = stage->type.shape[form.column] == 1;
    return depth.size() == 1 && (is_dot || (depth[0] - 256).is_nonnegative()) &&
           is_transposed(*stage, as_contraction(*stage).value()) &&
           !Product(k, stage, form).is_constant;
  };
  if (std::ranges::all_of(stages, has_rows_in_memory) &&
      k.trace().when(1 - product(only(stages[0]->type.shape, form.rows)))) {
    return schedule_reductions(k);
  }
  TiledProducts(k, stages, form, std::nullopt).schedule();
}

void schedule_grouped_contraction(Kernel& k, const Stage& stage, int64_t groups) {
  if (const Stage* image = find_windowed(stage)) stage_operand(k, *image);
  const int last = stage.type.rank() - 1;
  const Contraction form{.column = last, .rows = axis_range(0, last), .windowed = true};
  TiledProducts(k, {&stage}, form, std::nullopt, groups).schedule();
}

void schedule_contraction(Kernel& k, const Stage& stage, const std::optional<RowBlocks>& rows) {
  const std::optional<Contraction> form = as_contraction(stage);
  if (!form) fail("stage {:?} is no matrix product", stage.name);
  if (try_streamed_contraction(k, stage, *form, rows)) return;
  TiledProducts(k, {&stage}, *form, rows).schedule();
}

}  // namespace fusewright
