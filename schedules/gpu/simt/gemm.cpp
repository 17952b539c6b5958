// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]), without tensor cores.
//
//   block: one tile of the output
//     K block: stage the tiles of both operands in shared memory
//       thread: accumulate up to 8 x 8 sums in registers
//     run the epilogue, and store
#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/schedules/gpu/simt/tile.h>

namespace fusewright::gpu {
namespace {

/// Entry `j` of a list of the chosen rows of `block`. Past their end it is the complement of the
/// last, which can be read but must not be written.
Expr list_entry(const RowBlocks& chosen, const Expr& block, const Expr& j) {
  const Expr last = chosen.count(block) - 1;
  const Expr row = chosen.row(block, Halide::min(j, last));
  return Halide::select(j <= last, row, -1 - row);
}

Expr row_in(const Expr& entry) { return Halide::max(entry, -1 - entry); }

Tile choose_tile(Kernel& k, const std::vector<const Stage*>& stages, const MatrixView& view) {
  // The largest tile has the fewest loads, but it takes all of a thread's registers, and there must
  // be enough tiles to go round.
  constexpr int64_t enough_outputs = int64_t{1} << 21;
  const int bytes = std::max(size_of(stages[0]->type.dtype), 4) * static_cast<int>(stages.size());
  const bool large = (product(view.shape) - enough_outputs).is_nonnegative();
  const int most = large && bytes == 4 ? 8 : bytes <= 16 ? 4 : 2;
  const auto mn_extent = [&](const char* knob, const Axes& axes) {
    return knob_from(k, knob, per_thread_for(view.count(axes), most), {1, 2, 4, 8});
  };
  Tile tile{mn_extent("thread_rows", view.rows), mn_extent("thread_columns", view.columns),
            k.knob("tile_terms", {16, 8, 32})};
  const int element_bytes = size_of(stages[0]->type.dtype);
  while (tile.block_k > 1 &&
         tile.shared_bytes(element_bytes) * std::ssize(stages) > runtime::portable_shared_bytes) {
    tile.block_k /= 2;
  }
  return tile;
}

class SimtGemm {
 public:
  SimtGemm(Kernel& k, const std::vector<const Stage*>& stages, const MatrixView& view,
           const std::optional<GatheredRows>& rows)
      : k_(k),
        stages_(stages),
        view_(view),
        tile_(choose_tile(k, stages, view_)),
        chosen_(rows ? std::optional(rows->blocks(tile_.height())) : std::nullopt) {
    const int size = chosen_ ? chosen_->size : tile_.height();
    // Further tiles of a block of rows are usually empty, so they come last.
    grid_ = {ceil_div(size, tile_.height()), view_.count(view_.batch),
             ceil_div(view_.count(view_.rows), size),
             ceil_div(view_.count(view_.columns), tile_.width())};
    if (chosen_) list_rows();
  }

  void schedule() {
    Tile::Sweep sweep = tile_.sweep(product(grid_));
    const Expr block = sweep.tile;
    if (chosen_) {
      sweep.loops.where(chosen_->count(place(block, row_block)) >
                        place(block, further) * tile_.height());
      sweep.loops.where((*listed_)({block, sweep.row}) >= 0);
    } else if (view_.count(view_.rows) % tile_.height() != 0) {
      sweep.loops.where(sweep.row < rows_left(block));
    }
    if (view_.count(view_.columns) % tile_.width() != 0) {
      sweep.loops.where(sweep.column < columns_left(block));
    }
    std::map<const Stage*, Expr> accumulators;
    for (const Stage* stage : stages_)
      accumulators[stage] = multiply(*stage)(joined(Index{block}, sweep.sum));
    Halide::Stage write = k_.write(element(block, sweep.row, sweep.column), accumulators);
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
    return Expr(view_.count(view_.rows)) - place(block, row_block) * tile_.height();
  }

  [[nodiscard]] Expr columns_left(const Expr& block) const {
    return Expr(view_.count(view_.columns)) - place(block, column_tile) * tile_.width();
  }

  void list_rows() {
    listed_ = compute("listed", {product(grid_), tile_.height()}, [&](const Index& i) {
      return list_entry(*chosen_, place(i[0], row_block),
                        place(i[0], further) * tile_.height() + i[1]);
    });
    place_by_thread(*listed_, 1, block_, true);
  }

  [[nodiscard]] Index element(const Expr& block, const Expr& row, const Expr& column) const {
    return view_.element(
        place(block, matrix),
        listed_ ? row_in((*listed_)({block, row})) : place(block, row_block) * tile_.height() + row,
        place(block, column_tile) * tile_.width() + column);
  }

  [[nodiscard]] Tensor multiply(const Stage& stage) const {
    const bool first = !view_.swapped;
    const OperandLoader lhs{[&](const Index& tile, const Expr& mn, const Expr& k_index) {
                              return operand_of(stage, first, element(tile[0], mn, 0), k_index);
                            },
                            [&](const Index& tile) { return rows_left(tile[0]); },
                            !chosen_ && lies_along(stage, first, view_.rows)};
    const OperandLoader rhs{[&](const Index& tile, const Expr& mn, const Expr& k_index) {
                              return operand_of(stage, !first, element(tile[0], 0, mn), k_index);
                            },
                            [&](const Index& tile) { return columns_left(tile[0]); },
                            lies_along(stage, !first, view_.columns)};
    return tile_.multiply({product(grid_)}, stage.type.dtype, depth_of(stage), lhs, rhs, block_);
  }

  Kernel& k_;
  std::vector<const Stage*> stages_;
  MatrixView view_;
  Tile tile_;
  std::optional<RowBlocks> chosen_;
  Shape grid_;
  std::optional<Tensor> listed_;  // in shared memory
  Halide::LoopLevel block_;
};

/// Each thread has 4 x 4 accumulators, and reads its operands from global memory. Neighbours have
/// the same rows, so a warp reads one row of the rhs at a time.
void schedule_without_sharing(Kernel& k, const Stage& stage, const MatrixView& view,
                              const RowBlocks& chosen) {
  constexpr int side = 4;
  const Dim columns = view.count(view.columns);
  const Items tiles({ceil_div(chosen.size, side), view.count(view.batch),
                     ceil_div(view.count(view.rows), chosen.size), ceil_div(columns, side)},
                    block_threads);
  // These take [block, thread, row, column].
  const auto place = [&](const Index& i) { return tiles.nearest(i[0], i[1]); };
  const auto column_of = [&](const Index& i) { return place(i)[3] * side + i[3]; };
  const Shape shape{tiles.groups(), block_threads, side, side};
  const Tensor listed = compute("listed", without(shape, {3}), [&](const Index& i) {
    return list_entry(chosen, place(i)[2], place(i)[0] * side + i[2]);
  });
  const auto element = [&](const Index& i, const Expr& column) {
    return view.element(place(i)[1], row_in(listed(without(i, {3}))), column);
  };

  const Index i = axis_vars(4);
  const Halide::RDom k_index = domain({depth_of(stage)});
  const auto operand = [&](bool rows, const Expr& column) {
    return operand_of(stage, rows, element(i, column), k_index.x);
  };
  const Tensor accumulators(fusewright::stage("sums"), {stage.type.dtype, shape});
  accumulators.func()(halide_order(i)) = literal(stage.type.dtype, 0);
  accumulators.func()(halide_order(i)) =
      chained_mul_add(operand(true, 0),
                      ir::branch(place(i)[3] < columns / side, operand(false, column_of(i)),
                                 operand(false, Halide::min(column_of(i), columns - 1))),
                      accumulators(i));

  // The loop of one iteration lies inside the conditions on the thread.
  Halide::RDom loop = domain({side, side, 1, block_threads, tiles.loop_extent()});
  const Index here{loop[4], loop[3], loop[1], loop[0]};
  loop.where(tiles.exists(here[0], here[1]) &&
             chosen.count(place(here)[2]) > place(here)[0] * side);
  loop.where(listed(without(here, {3})) >= 0 && column_of(here) < columns);
  k.write(element(here, column_of(here)), {{&stage, accumulators(here)}})
      .vectorize(loop[0])
      .unroll(loop[1])
      .gpu_threads(loop[3])
      .gpu_blocks(loop[4]);
  for (Halide::Func func : {listed.func(), accumulators.func()}) {
    func.bound_extent(axis_var(0), 1).bound_extent(axis_var(1), 1);
    func.compute_at(k.output(), loop[2]).bound(axis_var(2), 0, side).unroll(axis_var(2));
  }
  accumulators.func().bound(axis_var(3), 0, side).vectorize(axis_var(3));
  accumulators.func()
      .update()
      .reorder(axis_var(3), axis_var(2), k_index.x)
      .vectorize(axis_var(3))
      .unroll(axis_var(2));
}

}  // namespace

void schedule_simt_gemm(Kernel& k, const std::vector<const Stage*>& stages, const MatrixView& view,
                        const std::optional<GatheredRows>& rows) {
  if (rows && k.style() == GpuStyle::any_geometry) {
    schedule_without_sharing(k, *stages[0], view, rows->blocks(1));
  } else {
    SimtGemm(k, stages, view, rows).schedule();
  }
  if (!rows) return;
  const Expr zero = literal(stages[0]->type.dtype, 0);
  const auto is_left_out = [&](const Index& at) {
    Expr row = 0;
    for (const int axis : view.rows) row = row * k.shape()[axis] + at[axis];
    return !rows->is_chosen(row);
  };
  spread(
      k, k.shape(), [&](const Index& at) { return k.write(at, {{stages[0], zero}}); }, is_left_out);
}

}  // namespace fusewright::gpu
