#include <fusewright/schedules/cpu/gemm/tiling.h>

#include <algorithm>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/runtime/cpu/row_blocks.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gemm {

constexpr int max_chunk_rows = 4608;  // bounds the totals

/// With so few rows the tile is low and wide, and narrow weights are decoded in its registers.
constexpr int thin_rows = 4;
/// Plain weights that a loop reads again and again are in the cache, so the usual tile gains
/// sooner.
constexpr int thin_rows_in_a_loop = 2;

bool is_transposed(const Stage& stage, const Contraction& form) {
  const Index depth = stage.reduction.value().variables();
  const Expr factor = form.factors(stage, axis_vars(stage.type.rank()), depth).second;
  return reads_along(factor, depth.back());
}

Contraction own_form(const Stage& stage, Contraction common) {
  const int rank = stage.type.rank();
  const Expr term = ir::expand(stage.reduction.value().term(axis_vars(rank)));
  const Axes first = axes_in(ir::as_product(term).value().first, rank);
  common.lhs_first = std::ranges::count(first, common.column) == 0;
  return common;
}

Product::Product(Kernel& k, const Stage* stage, const Contraction& common, int64_t groups)
    : stage(stage),
      form(groups == 1 ? own_form(*stage, common) : common),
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

std::optional<std::string> Product::rhs_argument() const {
  const Index variables = stage->reduction.value().variables();
  const std::optional<ir::Read> read =
      ir::as_read(form.factors(*stage, axis_vars(stage->type.rank()), variables).second);
  return read && read->from_buffer ? std::optional(read->source) : std::nullopt;
}

void Product::find_choices(const Kernel& k, const Tensor& rhs) {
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

static std::vector<Product> products_of(Kernel& k, const Problem& problem) {
  std::vector<Product> products;
  products.reserve(problem.stages.size());
  for (const Stage* stage : problem.stages)
    products.emplace_back(k, stage, problem.form, problem.groups);
  return products;
}

Tiling::Tiling(Kernel& k, const Problem& problem)
    : k_(k),
      products_(products_of(k, problem)),
      type_(problem.stages[0]->type),
      form_(problem.form),
      groups_(problem.groups),
      image_(problem.image),
      matrices_(groups_ * product(only(type_.shape, form_.batch))),
      rows_(product(only(type_.shape, form_.rows))),
      columns_(type_.shape[form_.column] / groups_),
      stored_lanes_(panel_lanes()),
      lanes_(useful_lanes()),
      panel_count_(ceil_div(columns_, lanes_)),
      has_listed_rows_(problem.rows.has_value()) {
  const std::optional<RowBlocks>& rows = problem.rows;
  choose_k_blocks();
  skips_zeros_ = !rows && should_skip_zeros();
  // On AVX2 the usual tile is one panel wide, so a row or two of it would wait for their own sums.
  const bool may_starve = k.isa() == Isa::avx2 && rows_.symbol();
  const auto has_thin_form = [&](const Product& each) {
    return each.depth.size() == 1 && (each.narrow || (each.is_constant && may_starve));
  };
  const bool is_plain = has_plain_weights();
  const int few_rows = is_plain && k.expects_repeats() ? thin_rows_in_a_loop : thin_rows;
  is_thin_ =
      !rows && !skips_zeros_ && std::ranges::any_of(products_, has_thin_form) &&
      k.trace().when(few_rows - rows_, is_plain ? Trace::Bits::same : Trace::Bits::may_differ);
  choose_tile();
  const Index any = with(axis_vars(type_.rank()), form_.column, ir::placeholder(DType::i32, "any"));
  // Rows that are given have been chosen already.
  discards_ =
      ir::holds_throughout(rows ? literal(DType::boolean, 0) : !when_needed(k, problem.stages, any),
                           {{"any", {any_column(), any_column() + width_ * lanes_}}});
  choose_loops(rows);
}

/// A panel is one line wide on every instruction set, so all share one copy of the weights.
/// A group that would leave half a line empty has panels of half a line. The filters of a group or
/// of a convolution may also be one panel of a line and a half.
int Tiling::panel_lanes() const {
  const int line = line_bytes / size_of(type_.dtype);
  const Dim spare = ceil_div(columns_, line) * line - columns_;
  if (columns_ == line * 3 / 2 && (groups_ > 1 || (form_.windowed && has_plain_weights())))
    return line * 3 / 2;
  return groups_ > 1 && (spare - line / 2).is_nonnegative() ? line / 2 : line;
}

/// The few filters that make a picture fill at most one vector, and the rest of the line is left
/// out.
int Tiling::useful_lanes() const {
  const int vector = k_.lanes(type_.dtype);
  const bool is_picture =
      form_.windowed && has_plain_weights() && (vector - columns_).is_nonnegative();
  return is_picture ? std::min(vector, stored_lanes_) : stored_lanes_;
}

bool Tiling::has_plain_weights() const {
  return std::ranges::none_of(products_,
                              [](const Product& each) { return each.narrow.has_value(); });
}

/// Each row goes by itself, so it needs several vectors of sums to keep the CPU busy. To set a knob
/// is to choose the dense loop, and so the tuner races that against this one.
bool Tiling::should_skip_zeros() const {
  const Product& only = products_[0];
  const std::vector knobs{"tile_rows", "tile_panels", "group_panels", "unroll", "split_columns"};
  return k_.expects_zeros() && products_.size() == 1 && type_.dtype == DType::f32 &&
         matrices_ == 1 && image_ == nullptr && k_blocks_ == 1 && rows_ != 1 && only.is_constant &&
         !only.narrow && !only.choices && only.rhs_argument() &&
         lanes_ == microkernels::panel_columns &&
         (only.depth.back() - microkernels::sparse_depth).is_nonnegative() &&
         (panel_count_ * lanes_ - 6 * k_.lanes()).is_nonnegative() &&
         std::ranges::none_of(knobs, [&](const char* name) { return k_.is_set(name); });
}

/// With two vectors in a row, a tile of fewer than five rows waits for its own sums. Among many
/// tiles or shallow ones, that costs less than it does to find where even ones start.
bool Tiling::should_even_tiles() const {
  constexpr int many_tiles = 24;
  constexpr int least_depth = 64;
  return height_ == 6 && !skips_zeros_ && ir::is_never(discards_) &&
         (takes_panels_in_turn_ ? 1 : width_) * lanes_ == 2 * k_.lanes(type_.dtype) &&
         typical_value(product(products_[0].depth)) >= least_depth && rows_ % height_ != 0 &&
         typical_value(rows_, 1) < many_tiles * height_;
}

void Tiling::choose_tile() {
  const auto [height, width] =
      choose_register_tile(k_, image_ != nullptr ? line_length() : rows_, panel_count_,
                           (lanes_ - 1) / k_.lanes(type_.dtype) + 1);
  height_ = height;
  width_ = width;
  if (skips_zeros_) {
    const Dim tiles = ceil_div(panel_count_, microkernels::max_sparse_panels(k_.lanes()));
    height_ = microkernels::sparse_rows;
    width_ = static_cast<int>(ceil_div(panel_count_, tiles).value());
  } else if (is_thin_) {
    height_ = std::min(height_, k_.isa() >= Isa::avx512 ? thin_rows : 2);
    width_ = at_most(k_.lanes() / 4, panel_count_);
  } else if (k_.isa() == Isa::avx2 && width_ == 1 && has_long_epilogue()) {
    // On the two vectors of one panel, such an epilogue would wait for its own results.
    for (const int count : {3, 2}) width_ = columns_ % (count * lanes_) == 0 ? count : width_;
    takes_panels_in_turn_ = width_ > 1;
  }
}

/// The row tiles that together fill about a quarter of a megabyte, and so stay in the L2 cache.
int Tiling::cached_row_tiles() const {
  const Dim row_bytes = max(product(products_[0].depth) * size_of(type_.dtype), 1);
  const int64_t fit = row_bytes.is_constant() ? (int64_t{1} << 18) / row_bytes.value() : 0;
  return static_cast<int>(std::clamp<int64_t>(fit, 144, 384)) / height_;
}

void Tiling::cut_rows(const Dim& size) {
  block_rows_ = size;
  blocks_.count = [this](const Expr& block) {
    const Expr left = Expr(rows_) - block * block_rows_;
    return image_ != nullptr ? Expr(block_rows_) : Halide::min(left, block_rows_);
  };
  blocks_.row = [this](const Expr& block, const Expr& j) { return block * block_rows_ + j; };
}

/// Every row tile reads a group's panels again, so they should stay in the L2 cache, beside the
/// next group's. An lhs that is staged costs more to stage again.
int Tiling::group_panels(bool prepacked) {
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

bool Tiling::has_plain_lhs(const Product& product) const {
  const Index depth = product.stage->reduction.value().variables();
  return ir::as_read(product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first)
      .has_value();
}

void Tiling::choose_k_blocks() {
  const bool is_constant = std::ranges::all_of(products_, &Product::is_constant);
  const Shape& depth = products_[0].depth;
  // Packed weights need no K blocks, unless one running sum over them would drift.
  const bool is_long = (depth[0] - 8 * max_f32_chain - 1).is_nonnegative();
  if ((!is_constant || is_long) && products_.size() == 1 && depth.size() == 1 &&
      !(512 - depth[0]).is_nonnegative()) {
    const int usual =
        is_constant ? max_f32_chain
                    : k_.knob("slab_depth", k_.isa() >= Isa::avx512 ? std::vector{512, 256, 1024}
                                                                    : std::vector{256, 512, 1024});
    // The totals are a running sum too, so very deep products get deeper blocks.
    k_blocks_ = min(max((depth[0] + usual / 2) / usual, 1), max_f32_chain);
  }
}

/// Where the cache holds the weights but not the rows, the kernels before and after this one may
/// share it with them a tile at a time.
void Tiling::offer_row_tiles() {
  const int bytes = size_of(type_.dtype);
  const Dim depth = product(products_[0].depth);
  const int cache = l2_bytes(k_.isa());
  if (matrices_ != 1 || form_.column != type_.rank() - 1 || k_.shape() != type_.shape ||
      !(cache - depth * columns_ * bytes).is_nonnegative() ||
      (cache / 2 - rows_ * (depth + columns_) * bytes).is_nonnegative()) {
    return;
  }
  std::vector<const Stage*> stages;
  std::ranges::transform(products_, std::back_inserter(stages), &Product::stage);
  if (const std::optional sliced = buffers_read_by_row(k_, stages))
    rows_ = k_.take_rows_in_tiles({rows_, *sliced});
}

/// Cuts the rows for the threads, and returns the shape of the items.
Shape Tiling::share_rows(const Dim& groups) {
  using enum runtime::RowCount;
  // To skip zeros, each block loads every K block of its panels into the L1 cache first.
  const int ample_tiles = skips_zeros_ ? 16 : 2;
  const auto count = [&](runtime::RowCount which) -> Dim {
    Shape sizes{static_cast<int>(which), rows_,       k_.threads(),      columns_, height_,
                cached_row_tiles(),      ample_tiles, groups * matrices_};
    for (Dim& size : sizes) size = k_.trace().resolved(size);
    if (!is_constant(sizes)) {
      return k_.symbol_for(
          ir::call_pure("fusewright_count_row_blocks", {sizes.begin(), sizes.end()}));
    }
    // A report fixes every size, and the threads too.
    const auto at = [&](int i) { return static_cast<int>(sizes[i].value()); };
    return fusewright_count_row_blocks(at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7));
  };
  cut_rows(count(block_tiles) * height_);
  return {matrices_, count(chunks), groups, count(chunk_blocks)};
}

/// The most column tiles in a group that packs its panels. More groups cost nothing if the lhs is
/// read in place, and then the threads end together. Otherwise there are just enough for the
/// threads.
Dim Tiling::group_tiles_for_threads(const Dim& tiles, const Dim& blocks) const {
  const Dim groups = has_plain_lhs(products_[0]) ? parts_of(15 * k_.threads() - 14, matrices_)
                                                 : parts_of(k_.threads(), matrices_ * blocks);
  return max(tiles / max(groups, 1), std::max(2 / width_, 1));
}

void Tiling::choose_loops(const std::optional<RowBlocks>& rows) {
  const bool prepacked =
      std::ranges::all_of(products_, [&](const Product& each) { return is_prepacked(each); });
  const Dim tiles = ceil_div(columns_, width_ * lanes_);
  // A wider group reads and writes longer runs. Shallow panels are so small that it can have
  // more.
  const int least = at_most(std::max(group_panels(prepacked) / width_, 1), tiles);
  const Dim shallow = 1024 / width_ / max(product(products_[0].depth), 1);
  Dim group_tiles = skips_zeros_ ? 1 : image_ != nullptr ? tiles : max(min(shallow, tiles), least);
  Dim groups = parts_of(tiles, group_tiles);
  const auto set_loops = [&](const Dim& chunk_blocks, const Dim& block_rows) {
    loops_ = {product(items_), k_blocks_, chunk_blocks, ceil_div(block_rows, height_),
              group_tiles,     height_,   width_,       lanes_};
  };
  const bool is_plain = prepacked && !rows && image_ == nullptr && k_blocks_ == 1 && rows_ != 1;
  // A thin variant is never tiled, but a step can be only if all of its variants allow that.
  if (is_plain && !products_[0].narrow) offer_row_tiles();
  if (is_plain && !is_thin_) {
    group_tiles = parts_of(tiles, groups);
    items_ = share_rows(groups);
    shares_rows_ = !block_rows_.is_constant();
    evens_tiles_ = should_even_tiles();
    // The groups depend on whether zeros are skipped, and the knobs must not.
    splits_columns_ = panel_count_ != 1 && k_.knob("split_columns", {0, 1}) == 1;
    return set_loops(1, block_rows_);
  }

  if (rows) {
    blocks_ = *rows;
    block_rows_ = rows->size;
  } else {
    cut_rows(image_ != nullptr ? line_length() : cached_row_tiles() * height_);
  }
  const Dim blocks = ceil_div(rows_, block_rows_);
  Dim chunk_blocks = 1;
  if (!prepacked) {
    // Each group stages its rows again, and each chunk packs its columns, so both are split only
    // as far as the threads need.
    const Dim tasks = parts_of(wanted_tasks(k_), matrices_);
    const bool is_constant = std::ranges::all_of(products_, &Product::is_constant);
    const Dim most = max(shallow, is_constant ? 1 : 16 / width_);
    if (tiles != least) groups = parts_of(tiles, max(min(parts_of(tiles, tasks), most), least));
    group_tiles = parts_of(tiles, groups);
    if (tiles != 1 && !k_.is_set("group_panels")) {
      group_tiles = min(group_tiles, group_tiles_for_threads(tiles, blocks));
      groups = parts_of(tiles, group_tiles);
    }
    const Dim most_blocks = max(max_chunk_rows / block_rows_, 1);
    if (blocks != 1) chunk_blocks = min(parts_of(blocks, parts_of(tasks, groups)), most_blocks);
  }
  items_ = {matrices_, parts_of(blocks, chunk_blocks), groups, 1};
  set_loops(chunk_blocks, image_ != nullptr ? block_rows_ : min(rows_, block_rows_));
  splits_columns_ = image_ == nullptr && items_[chunk] != 1 && items_[group] != 1 &&
                    k_.knob("split_columns", {0, 1}) == 1;
}

/// Each thread starts on an equal share of the items. With a share of the rows it reads all the
/// weights, and with a share of the columns all of the lhs. The groups of a convolution share the
/// cache lines of its input and its output.
Index Tiling::place(const Index& i) const {
  const Axes order = image_ != nullptr ? Axes{chunk, matrix, group, part}
                     : splits_columns_ ? Axes{matrix, group, chunk, part}
                                       : Axes{matrix, chunk, group, part};
  const Index at = only(unravel(i[item], only(items_, order)), order);
  if (loops_[block_in_chunk] == 1)
    return {at[matrix], at[chunk] * items_[part] + at[part] + i[block_in_chunk], at[group]};
  // The blocks that do not divide evenly are spread over the chunks. A spare place is an empty
  // block.
  const Dim blocks = ceil_div(rows_, block_rows_);
  const auto start = [&](const Expr& which) {
    return cast(DType::i32, cast(DType::i64, which) * blocks / max(items_[chunk], 1));
  };
  const Expr block = start(at[chunk]) + i[block_in_chunk];
  return {at[matrix], ir::opaque(Halide::select(block < start(at[chunk] + 1), block, blocks)),
          at[group]};
}

bool Tiling::has_long_epilogue() const {
  return gains_by_interleaving(ir::expand(k_.results()[0](axis_vars(k_.rank()))));
}

Expr Tiling::low_height_at(const Index& i) const {
  if (!has_every_height()) return height_ - 1;
  const Expr rows = blocks_.count(block_at(i));
  return ir::opaque(
      Halide::select(rows < 2 * (height_ - 1) && rows > height_, height_ - 2, height_ - 1));
}

Expr Tiling::full_tiles_at(const Index& i) const {
  const Expr rows = blocks_.count(block_at(i));
  return ir::opaque(Halide::max(rows - (rows + height_ - 1) / height_ * low_height_at(i), 0));
}

Expr Tiling::first_row_at(const Index& i) const {
  if (!evens_tiles_) return i[row_tile] * height_;
  return ir::opaque(i[row_tile] * low_height_at(i) + Halide::min(i[row_tile], full_tiles_at(i)));
}

Expr Tiling::rows_left_at(const Index& i) const {
  Expr left = blocks_.count(block_at(i)) - first_row_at(i);
  if (!evens_tiles_) return left;
  return Halide::min(left, low_height_at(i) + cast(DType::i32, i[row_tile] < full_tiles_at(i)));
}

Expr Tiling::once_in_tile(const Levels& levels, const std::string& name, const Index& at,
                          const Body& value) const {
  const Axes outer = axis_range(0, tile_in_group);
  if (!levels.scalars.contains(name)) {
    levels.scalars.emplace(name, compute(name, only(loops_, outer), value));
    levels.scalars.at(name).func().compute_at(levels.rows);
  }
  return levels.scalars.at(name)(with(only(at, outer), k_block, 0));
}

Expr Tiling::rows_left(const Levels& levels, const Index& at) const {
  if (block_rows_.is_constant() && !evens_tiles_ &&
      ir::reads_in(rows_left_at(axis_vars(row))).empty())
    return rows_left_at(at);
  return once_in_tile(levels, "rows_left", at, [&](const Index& i) { return rows_left_at(i); });
}

Expr Tiling::rows_needed(const Levels& levels) const {
  const Index at = axis_vars(row);
  if (ir::is_never(discards_)) return rows_left(levels, at);
  const Tensor count = reduce(
      "rows_needed", Combiner::max, only(loops_, axis_range(0, panel)), {row}, [&](const Index& i) {
        const Expr line =
            Halide::min(i[row_tile] * height_ + i[row], blocks_.count(block_at(i)) - 1);
        const Index first = element_in_block(i, line, 0);
        const Expr is_discarded =
            ir::substitute(discards_, joined(axis_vars(type_.rank()), {any_column()}),
                           joined(first, {first[form_.column] + first_panel_at(i) * lanes_}));
        return Halide::select(is_discarded, 0, Halide::min(i[row] + 1, rows_left_at(i)));
      });
  count.func().compute_at(levels.tile);
  return count(at);
}

Expr Tiling::row_in_use(const Levels& levels, const Index& i) const {
  // LLVM must not be able to work out that two rows are the same.
  const bool is_known = rows_.is_constant() ? rows_ % height_ != 0 : rows_ % 2 == 1;
  const Expr zero = is_known && !has_listed_rows_ ? ir::hidden_zero() : 0;
  // Halide would spread the terms of the count over the address of each row.
  const Expr last = Halide::max(ir::opaque(rows_left(levels, i) - 1 + zero), 0);
  return Halide::min(i[row], last);
}

Expr Tiling::has_rows(const Index& i) const {
  return is_below(i[row_tile] * height_, Halide::max(blocks_.count(block_at(i)), 0));
}

Index Tiling::element(const Expr& which, const Expr& line, const Expr& column) const {
  return form_.element(type_.shape, which, line, groups_ == 1 ? column : which * columns_ + column);
}

Index Tiling::element_in_block(const Index& i, const Expr& j, const Expr& column) const {
  if (image_ == nullptr) {
    const Expr line = ir::promise_within(blocks_.row(block_at(i), j), rows_ - 1);
    return element(matrix_at(i), line, column);
  }
  const int x = form_.rows.back();
  const Index first =
      form_.element(with(type_.shape, x, 1), 0, block_at(i), matrix_at(i) * columns_ + column);
  return with(first, x, j);
}

Expr Tiling::listed_row(const Levels& levels, const Index& at) const {
  const Axes outer = axis_range(0, panel);
  if (!levels.listed_rows) {
    levels.listed_rows = compute("listed_rows", only(loops_, outer), [&](const Index& i) {
      return blocks_.row(block_at(i), first_row_at(i) + row_in_use(levels, i));
    });
    const Halide::Var y = axis_var(row);
    levels.listed_rows->func().compute_at(levels.rows).bound(y, 0, height_).unroll(y);
  }
  return (*levels.listed_rows)(with(with(only(at, outer), k_block, 0), tile_in_group, 0));
}

Index Tiling::element_in_tile(const Levels& levels, const Index& i, const Expr& j,
                              const Expr& column) const {
  if (has_listed_rows_)
    return element(matrix_at(i), ir::promise_within(listed_row(levels, i), rows_ - 1), column);
  if (!shares_rows_) return element_in_block(i, first_row_at(i) + j, column);
  const Expr first = once_in_tile(levels, "first_row", i, [&](const Index& tile) {
    return blocks_.row(block_at(tile), first_row_at(tile));
  });
  return element(matrix_at(i), ir::promise_within(first + j, rows_ - 1), column);
}

Shape Tiling::block_k(const Product& product) const {
  return k_blocks_ == 1 ? product.depth : Shape{product.depth[0] / (4 * k_blocks_) * 4};
}

Dim Tiling::left_over(const Product& product) const {
  return k_blocks_ == 1 ? 0 : product.depth[0] % (4 * k_blocks_);
}

Shape Tiling::staged_depth(const Product& product) const {
  const Shape depth = block_k(product);
  return with(depth, 0, depth[0] + left_over(product));
}

Index Tiling::in_k_block(const Product& product, const Expr& which, Index depth) const {
  if (k_blocks_ != 1) depth[0] += which * block_k(product)[0];
  return depth;
}

std::pair<Expr, Expr> Tiling::factors(const Product& product, const Index& at,
                                      const Expr& which_k_block, const Index& depth) const {
  return product.form.factors(*product.stage, at, in_k_block(product, which_k_block, depth));
}

}  // namespace fusewright::gemm
