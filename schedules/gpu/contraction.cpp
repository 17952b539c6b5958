#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/gpu/products.h>

namespace fusewright::gpu {
namespace {

/// The axes of the products as a batch of matrices, whose columns are the ones that run along the
/// output's memory. For a convolution with channels first, those are the positions.
struct Layout {
  Layout(const Shape& shape, const Contraction& form)
      : shape(shape),
        swapped(form.column < form.rows.back()),
        batch(form.batch),
        rows(swapped ? Axes{form.column} : form.rows),
        columns(swapped ? form.rows : Axes{form.column}) {}

  [[nodiscard]] Dim count(const Axes& axes) const { return product(only(shape, axes)); }

  [[nodiscard]] Index element(const Expr& matrix, const Expr& row, const Expr& column) const {
    Index at(shape.size());
    for (const auto& [axes, flat] : {std::pair(batch, matrix), {rows, row}, {columns, column}}) {
      const Index coordinates = locate(flat, only(shape, axes));
      for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
    }
    return at;
  }

  Shape shape;
  bool swapped;
  Axes batch, rows, columns;
};

Dim length_of(const Stage& stage) { return product(stage.reduction.value().extents()); }

/// Entry `j` of a list of the chosen rows of `block`. Past their end it is the complement of the
/// last, which can be read but must not be written.
Expr list_entry(const RowBlocks& chosen, const Expr& block, const Expr& j) {
  const Expr last = chosen.count(block) - 1;
  const Expr row = chosen.row(block, Halide::min(j, last));
  return Halide::select(j <= last, row, -1 - row);
}

Expr row_in(const Expr& entry) { return Halide::max(entry, -1 - entry); }

/// The 16-bit type that both factors are widened from, if there is one.
std::optional<DType> half_type_of(const Stage& stage) {
  for (const DType half : {DType::f16, DType::bf16}) {
    const auto is_half = [&](bool rows) {
      return ir::as_conversion(factor_of(stage, rows, axis_vars(stage.type.rank()), 0), half);
    };
    if (is_half(true) && is_half(false)) return half;
  }
  return std::nullopt;
}

Tile choose_tile(Kernel& k, const std::vector<const Stage*>& stages, const Layout& layout) {
  if (k.style() == GpuStyle::matrix_instructions) {
    if (const std::optional<DType> half = half_type_of(*stages[0])) return {8, 8, 32, half};
  }
  // The largest tile has the fewest loads, but it takes all of a thread's registers, and there must
  // be enough tiles to go round.
  constexpr int64_t enough_sums = int64_t{1} << 21;
  const int bytes = std::max(size_of(stages[0]->type.dtype), 4) * static_cast<int>(stages.size());
  const bool large = k.style() == GpuStyle::matrix_instructions ||
                     (product(layout.shape) - enough_sums).is_nonnegative();
  const int most = large && bytes == 4 ? 8 : bytes <= 16 ? 4 : 2;
  const auto lines = [&](const char* knob, const Axes& axes) {
    return knob_from(k, knob, lines_per_thread(layout.count(axes), most), {1, 2, 4, 8});
  };
  Tile tile{lines("thread_rows", layout.rows), lines("thread_columns", layout.columns),
            k.knob("tile_terms", {16, 8, 32})};
  const int element_bytes = size_of(stages[0]->type.dtype);
  while (tile.terms > 1 &&
         tile.shared_bytes(element_bytes) * std::ssize(stages) > runtime::portable_shared_bytes) {
    tile.terms /= 2;
  }
  return tile;
}

class TiledProducts {
 public:
  TiledProducts(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form,
                const ChooseRows& choose)
      : k_(k),
        stages_(stages),
        layout_(stages[0]->type.shape, form),
        tile_(choose_tile(k, stages, layout_)),
        chosen_(choose ? std::optional(choose(tile_.height())) : std::nullopt) {
    require(!chosen_ || !layout_.swapped,
            "rows can be chosen only if the columns are the last axis");
    const int size = chosen_ ? chosen_->size : tile_.height();
    // Further tiles of a block of rows are usually empty, so they come last.
    grid_ = {ceil_div(size, tile_.height()), layout_.count(layout_.batch),
             ceil_div(layout_.count(layout_.rows), size),
             ceil_div(layout_.count(layout_.columns), tile_.width())};
    if (chosen_) list_rows();
  }

  void schedule() {
    Tile::Sweep sweep = tile_.sweep(product(grid_));
    const Expr block = sweep.tile;
    if (chosen_) {
      sweep.loops.where(chosen_->count(place(block, row_block)) >
                        place(block, further) * tile_.height());
      sweep.loops.where((*listed_)({block, sweep.row}) >= 0);
    } else if (layout_.count(layout_.rows) % tile_.height() != 0) {
      sweep.loops.where(sweep.row < rows_left(block));
    }
    if (layout_.count(layout_.columns) % tile_.width() != 0) {
      sweep.loops.where(sweep.column < columns_left(block));
    }
    std::map<const Stage*, Expr> sums;
    for (const Stage* stage : stages_)
      sums[stage] = multiply(*stage)(joined(Index{block}, sweep.sum));
    Halide::Stage write = k_.write(element(block, sweep.row, sweep.column), sums);
    tile_.schedule(write.gpu_blocks(sweep.tile), sweep);
    block_.set({k_.output(), sweep.once});
  }

 private:
  enum Axis : uint8_t { further, matrix, row_block, column_tile };

  [[nodiscard]] Expr place(const Expr& block, Axis axis) const {
    return unravel(block, grid_)[axis];
  }

  [[nodiscard]] Expr rows_left(const Expr& block) const {
    if (chosen_) return tile_.height();
    return Expr(layout_.count(layout_.rows)) - place(block, row_block) * tile_.height();
  }

  [[nodiscard]] Expr columns_left(const Expr& block) const {
    return Expr(layout_.count(layout_.columns)) - place(block, column_tile) * tile_.width();
  }

  void list_rows() {
    listed_ = compute("listed", {product(grid_), tile_.height()}, [&](const Index& i) {
      return list_entry(*chosen_, place(i[0], row_block),
                        place(i[0], further) * tile_.height() + i[1]);
    });
    place_by_thread(*listed_, 1, block_, true);
  }

  [[nodiscard]] Index element(const Expr& block, const Expr& row, const Expr& column) const {
    return layout_.element(
        place(block, matrix),
        listed_ ? row_in((*listed_)({block, row})) : place(block, row_block) * tile_.height() + row,
        place(block, column_tile) * tile_.width() + column);
  }

  [[nodiscard]] Tensor multiply(const Stage& stage) const {
    const bool first = !layout_.swapped;
    const Factor left{[&](const Index& tile, const Expr& line, const Expr& term) {
                        return factor_of(stage, first, element(tile[0], line, 0), term);
                      },
                      [&](const Index& tile) { return rows_left(tile[0]); },
                      !chosen_ && lies_along(stage, first, layout_.rows)};
    const Factor right{[&](const Index& tile, const Expr& line, const Expr& term) {
                         return factor_of(stage, !first, element(tile[0], 0, line), term);
                       },
                       [&](const Index& tile) { return columns_left(tile[0]); },
                       lies_along(stage, !first, layout_.columns)};
    return tile_.multiply({product(grid_)}, stage.type.dtype, length_of(stage), left, right,
                          block_);
  }

  Kernel& k_;
  std::vector<const Stage*> stages_;
  Layout layout_;
  Tile tile_;
  std::optional<RowBlocks> chosen_;
  Shape grid_;
  std::optional<Tensor> listed_;  // in shared memory
  Halide::LoopLevel block_;
};

/// Each thread has 4 x 4 sums, and reads its factors from global memory. Neighbours have the same
/// rows, so a warp reads one row of the column factor at a time.
void schedule_without_sharing(Kernel& k, const Stage& stage, const Layout& layout,
                              const RowBlocks& chosen) {
  constexpr int side = 4;
  const Dim columns = layout.count(layout.columns);
  const Items tiles({ceil_div(chosen.size, side), layout.count(layout.batch),
                     ceil_div(layout.count(layout.rows), chosen.size), ceil_div(columns, side)},
                    block_threads);
  // These take [block, thread, row, column].
  const auto place = [&](const Index& i) { return tiles.nearest(i[0], i[1]); };
  const auto column_of = [&](const Index& i) { return place(i)[3] * side + i[3]; };
  const Shape shape{tiles.groups(), block_threads, side, side};
  const Tensor listed = compute("listed", without(shape, {3}), [&](const Index& i) {
    return list_entry(chosen, place(i)[2], place(i)[0] * side + i[2]);
  });
  const auto element = [&](const Index& i, const Expr& column) {
    return layout.element(place(i)[1], row_in(listed(without(i, {3}))), column);
  };

  const Index i = axis_vars(4);
  const Halide::RDom term = domain({length_of(stage)});
  const auto factor = [&](bool rows, const Expr& column) {
    return factor_of(stage, rows, element(i, column), term.x);
  };
  const Tensor sums(fusewright::stage("sums"), {stage.type.dtype, shape});
  sums.func()(halide_order(i)) = literal(stage.type.dtype, 0);
  sums.func()(halide_order(i)) =
      mul_add(factor(true, 0),
              ir::branch(place(i)[3] < columns / side, factor(false, column_of(i)),
                         factor(false, Halide::min(column_of(i), columns - 1))),
              sums(i));

  // The loop of one iteration lies inside the conditions on the thread.
  Halide::RDom loop = domain({side, side, 1, block_threads, tiles.loop_extent()});
  const Index here{loop[4], loop[3], loop[1], loop[0]};
  loop.where(tiles.exists(here[0], here[1]) &&
             chosen.count(place(here)[2]) > place(here)[0] * side);
  loop.where(listed(without(here, {3})) >= 0 && column_of(here) < columns);
  k.write(element(here, column_of(here)), {{&stage, sums(here)}})
      .vectorize(loop[0])
      .unroll(loop[1])
      .gpu_threads(loop[3])
      .gpu_blocks(loop[4]);
  for (Halide::Func func : {listed.func(), sums.func()}) {
    func.bound_extent(axis_var(0), 1).bound_extent(axis_var(1), 1);
    func.compute_at(k.output(), loop[2]).bound(axis_var(2), 0, side).unroll(axis_var(2));
  }
  sums.func().bound(axis_var(3), 0, side).vectorize(axis_var(3));
  sums.func()
      .update()
      .reorder(axis_var(3), axis_var(2), term.x)
      .vectorize(axis_var(3))
      .unroll(axis_var(2));
}

}  // namespace

void schedule_tiles(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form,
                    const ChooseRows& rows) {
  TiledProducts(k, stages, form, rows).schedule();
}

void schedule_contraction(Kernel& k, const Stage& stage, const ChooseRows& rows) {
  const std::optional<Contraction> form = as_contraction(stage);
  if (!form) fail("stage {:?} is no matrix product", stage.name);
  if (rows && k.style() == GpuStyle::any_geometry) {
    schedule_without_sharing(k, stage, Layout(stage.type.shape, *form), rows(1));
  } else {
    schedule_tiles(k, {&stage}, *form, rows);
  }
}

}  // namespace fusewright::gpu
