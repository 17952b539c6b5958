// out[m, n] = epilogue(sum over k of lhs[m, k] * rhs[k, n]). The GEMM main loop is `accumulate`.
//
//   item (parallel): one matrix of the batch, one chunk of row blocks, one group of columns
//     pack the group's columns into panels, unless the compiler did or the first row tile will
//     row block, row tile
//       stage the tile's rows, unless they can be read in place
//       column tile: accumulate in registers, then run the epilogue and store
//
// With packed weights an item is one block and one group, and blocks shrink as threads are added.
//
// Weights that are stored narrow are decoded into the item's panels. With very few rows that would
// cost more than the products, and they are decoded in the tile's registers.
//
// A convolution is an implicit GEMM, whose rows are pixels. Over a large image each block is one
// line of the output, and its item stages what the windows of that line cover.
//
// A tile skips the rows that its epilogue discards. Where data chooses the rhs among constant
// matrices, all of those are packed.
//
// Deep panels would not stay in the cache. Then the depth is cut into K blocks, and an item first
// runs the same loops for all K blocks but the last, adding to totals. The order in which an
// element is summed depends on the K blocks alone, and not on the tiles or the threads.
#include <fusewright/schedules/cpu/gemm/main_loop.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/cpu/gemm/zero_skipping.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gemm {
namespace {

using Halide::TailStrategy;

constexpr int64_t multiply_adds_per_task = 1 << 16;

class MainLoop : ZeroSkipping {
 public:
  MainLoop(Kernel& k, const Problem& problem) : ZeroSkipping(k, problem) {}

  void store() {
    Levels levels;
    // Before AVX-512 a masked store is slow. So the rows of a panel have two unrolled forms, and
    // only a ragged panel takes the one that is masked.
    const bool avoids_masks = k_.isa() == Isa::avx2 && columns_ % lanes_ != 0;
    constexpr int form = loop_count;  // It is a loop only if the order has it.
    const Axes tile_order = avoids_masks ? Axes{panel, form, row, lane} : Axes{row, panel, lane};
    LoopNest nest(joined(loops_, {2}), joined(without(axis_range(0, row), {k_block}), tile_order));
    const Index i = with(only(nest.index, axis_range(0, loop_count)), k_block, 0);
    const Expr first_column = (first_panel_at(i) + i[panel]) * lanes_;
    const Expr column = first_column + i[lane];
    skip_empty_tiles(nest);
    nest.loops.where(is_below(i[row], rows_left(levels, i)));
    if (avoids_masks) {
      const Expr is_ragged = nest[form] == 1;
      nest.loops.where(is_below(first_column, columns_));
      nest.loops.where(is_ragged != is_below(first_column + lanes_ - 1, columns_));
      nest.loops.where(!is_ragged || is_below(i[lane], columns_ % lanes_));
    } else if (columns_ % lanes_ != 0) {
      nest.loops.where(is_below(column, columns_));
    } else if (panel_count_ % width_ != 0) {
      nest.loops.where(is_below(first_panel_at(i) + i[panel], panel_count_));
    }

    // The records of a kernel must find its knobs, whichever loop it has by default.
    if (skips_zeros_) std::ignore = choose_unrolling(products_[0], true);
    std::map<const Stage*, Expr> values;
    for (const Product& each : products_) {
      const std::optional totals =
          k_blocks_ == 1 ? std::nullopt : std::optional(earlier_k_blocks(each));
      values[each.stage] = skips_zeros_ ? sum_skipping_zeros(i, levels, task_level_)
                                        : tile_of(each, levels, true, totals)(i);
    }
    Halide::Stage update = k_.write(element_in_tile(levels, i, i[row], column), values);
    k_.allow_in_place();
    // In a vector of several registers, LLVM does not see that a select is a maximum with a bound
    // that was loaded before the loop.
    const int lanes =
        has_long_epilogue() ? vector_lanes() : std::min(vector_lanes(), k_.lanes(type_.dtype));
    if (lanes == lanes_) {
      update.vectorize(nest[lane]);
    } else {
      update.vectorize(nest[lane], lanes).unroll(nest[lane]);
    }
    update.never_partition_all();
    if (avoids_masks) update.unroll(nest[form]);
    // The address of each listed row is then found outside the loop over the column tiles.
    if (has_listed_rows_ && !has_long_epilogue()) update.unroll(nest[row]);
    if ((k_.isa() >= Isa::avx512 || takes_panels_in_turn_) && columns_ % (width_ * lanes_) == 0 &&
        vector_lanes() == lanes_ && has_long_epilogue()) {
      update.vectorize(nest[panel]);
    } else if (!columns_.is_constant() && !avoids_masks && !has_long_epilogue()) {
      // The masks of the panels are then made once for all rows.
      update.unroll(nest[panel]);
    }
    const Shape work = joined(products_[0].depth, {loops_.begin() + block_in_chunk, loops_.end()});
    const Halide::VarOrRVar task = parallelize(update, {nest[item]}, work, multiply_adds_per_task);
    task_level_.set({k_.output(), task});
    levels.set(k_.output(), nest, task);
  }

 private:
  /// Of the main loop: for all of a tile's columns, for half of them, or for all while it packs
  /// them.
  enum class Form : uint8_t { whole, half, packing };

  /// The GEMM main loop, for one register tile and one K block:
  ///
  ///     for k in the K block
  ///       for row, panel (unrolled), lane (a vector)
  ///         sums[row, panel, lane] += lhs[row, k] * panels[panel, k, lane]
  ///
  /// `add` defines that loop for a tile of one height. The last tile of a block may have few rows,
  /// so there is such a loop for every other height, and one more for the depth that is left over.
  [[nodiscard]] Tensor accumulate(const Product& product, const Tensor& lhs, const Tensor& panels,
                                  const Levels& levels, bool is_last_k_block) const {
    const Expr rows_left = rows_needed(levels);
    const Index i = axis_vars(loop_count);
    Tensor sums(stage("accumulator"), {type_.dtype, loops_});
    Halide::Func func = sums.func();
    const bool is_last = is_last_k_block && &product == &products_.back();
    const Expr zero = literal(type_.dtype, 0);
    func(halide_order(i)) =
        is_last ? fetching_next_rows(
                      product, lhs, i,
                      fetching_for_epilogue(product, levels, i, with_side_work(levels, i, zero)))
                : zero;

    const bool decodes = is_thin_ && product.narrow;
    const std::optional<int> run = run_of_lhs(product);
    const std::optional<Loop> halved = decodes ? std::nullopt : halved_in_last_tile();
    const Tensor rhs = is_prepacked(product) ? panels : panels_of_item(panels);
    if (!is_prepacked(product)) place_panels(product, rhs, levels.pack);
    const auto add = [&](int height, const Shape& extents, const Dim& first, const Expr& condition,
                         Form form = Form::whole) -> Halide::RVar {
      Index sizes = joined(Index{height}, halide_order({extents.begin(), extents.end()}));
      if (form == Form::half) sizes.emplace_back(loops_[halved.value()] / 2);
      Halide::RDom loop = domain(sizes);
      loop.where(condition);
      const Index variables = variables_of(loop);
      const auto steps = variables | std::views::drop(1) | std::views::take(extents.size());
      Index depth = halide_order({steps.begin(), steps.end()});
      depth.back() += first;
      Index at = with(i, row, loop[0]);
      std::vector<Halide::VarOrRVar> order{axis_var(lane), axis_var(panel)};
      for (int axis = 0; axis <= std::ssize(extents); ++axis) order.emplace_back(loop[axis]);
      if (form == Form::half) {
        at[halved.value()] = variables.back();
        order[halved == lane ? 0 : 1] = loop[loop.dimensions() - 1];
      }
      // The rows are the same for every tile of a group.
      const Index line = with(only(at, axis_range(0, panel)), tile_in_group, 0);
      const Index place = in_panels(product, at, depth);
      Expr column = rhs(place);
      if (form == Form::packing) {
        const Index source = among_all_panels(place);
        const Expr loaded = fetching_rhs(product, source, panels(source));
        // LLVM must not see that a panel is one column, repeated.
        const Expr offset =
            columns_.is_constant() || columns_ % lanes_ == 1 ? ir::hidden_zero() : 0;
        column = ir::branch(at[row] == 0, ir::after_storing(column, loaded, offset), column);
      } else if (decodes) {
        column = streaming(product, at, place[2], depth[0], column);
      } else if (height > 2 && form == Form::whole) {
        column = fetching_ahead(product, panels, at, depth, column);
      }
      func(halide_order(at)) = chained_mul_add(lhs(joined(line, depth)), column, sums(at));
      last_update(func).reorder(order).vectorize(order[0]).unroll(order[1]).unroll(loop[0]);
      if (!run) return loop[1];
      const Halide::RVar in_run("in_run");
      last_update(func).split(loop[1], Halide::RVar("run"), in_run, *run);
      return in_run;
    };

    const int last = static_cast<int>(product.depth.size()) - 1;
    const Shape extents = block_k(product);
    const int usual = choose_unrolling(product, weights_to_fetch(product, panels).has_value());
    const int unrolling =
        at_most(decodes ? std::max(product.narrow->k_pack(), 4) : usual, extents[last]);
    const auto unroll = [&](const Halide::RVar& innermost) {
      if (unrolling == 1) return;
      const Halide::RVar outer("outer");
      const Halide::RVar step("step");
      last_update(func)
          .split(innermost, outer, step, unrolling, TailStrategy::GuardWithIf)
          .unroll(step);
    };
    const bool packs = packs_in_first_tile(product);
    if (packs) add(height_, extents, 0, is_packing_tile(levels, i), Form::packing);
    for (int height = height_, lower = 0; height > 0; height = lower) {
      lower = height == 2 && (decodes || typical_value(rows_, 1) < 2) ? 1 : std::max(height - 2, 0);
      if (evens_tiles_ && height > 2)
        lower = height > (has_every_height() ? height_ - 2 : height_ - 1) ? height - 1 : 2;
      Expr condition = lower > 0 || !ir::is_never(discards_) ? is_below(lower, rows_left)
                                                             : Halide::cast<bool>(1);
      if (height == height_ && packs) condition = condition && !is_packing_tile(levels, i);
      if (height < height_) condition = condition && is_below(rows_left, height + 1);
      if (halved && height == height_) {
        const Expr is_whole = is_below(first_panel_at(i), panel_count_ - std::max(width_ / 2, 1));
        unroll(add(height, extents, 0, condition && !is_whole, Form::half));
        condition = condition && is_whole;
      }
      const Halide::RVar innermost = add(height, extents, 0, condition);
      if (height == height_ || decodes || has_every_height()) unroll(innermost);
    }
    if (const Dim rest = left_over(product); is_last_k_block && rest != 0) {
      // Each tile packs these few steps again, which spares them a second form.
      add(height_, {rest}, extents[last], Halide::cast<bool>(1),
          packs ? Form::packing : Form::whole);
    }
    return sums;
  }

  /// The loop of which the last tile of a row may need only half: its panels, if their number
  /// depends on the call, or else the two vectors of its only panel.
  [[nodiscard]] std::optional<Loop> halved_in_last_tile() const {
    constexpr int few_panels = 16;
    if (width_ >= 4 && !panel_count_.is_constant()) return panel;
    const bool ends_in_half_a_panel =
        width_ == 1 && lanes_ == 2 * k_.lanes(type_.dtype) &&
        (panel_count_ * lanes_ - columns_ - lanes_ / 2).is_nonnegative() &&
        (few_panels - panel_count_).is_nonnegative();
    return ends_in_half_a_panel ? std::optional(lane) : std::nullopt;
  }

  /// A step on AVX-512 is long enough by itself, unless the loop is as short as a picture's
  /// channels. LLVM clusters the loads of neighbouring steps unless a prefetch parts them, and
  /// with 16 registers that spills the sums.
  [[nodiscard]] int choose_unrolling(const Product& product, bool prefetches) const {
    const bool unrolls = k_.isa() >= Isa::avx512 ? (4 - block_k(product).back()).is_nonnegative()
                                                 : prefetches || k_.isa() == Isa::baseline;
    return k_.knob("unroll", unrolls ? std::vector{4, 2, 1} : std::vector{1, 2, 4});
  }

  /// `value`, after the tile's share of what the owner of the rows does beside the products.
  [[nodiscard]] Expr with_side_work(const Levels& levels, const Index& i, const Expr& value) const {
    if (!blocks_.beside_tile) return value;
    const Expr row_tiles = i[row_tile] + (rows_left(levels, i) + height_ - 1) / height_;
    // Narrow tiles share a call, which would otherwise cost as much as its work.
    const int span = std::max((k_.isa() >= Isa::avx512 ? 4 : 16) / width_, 1) * width_;
    const Expr call =
        blocks_.beside_tile(block_at(i), first_panel_at(i) / span * row_tiles + i[row_tile],
                            row_tiles * ceil_div(panel_count_, span), i[row_tile] + 1 == row_tiles);
    return ir::branch(i[row] == 0 && i[panel] == 0 && first_panel_at(i) % span == 0,
                      ir::after(call, value), value);
  }

  /// One tile of sums over one K block, plus any `totals` of the earlier ones. Passing through the
  /// stack lets the epilogue be a loop, which compiles much faster.
  Tensor tile_of(const Product& product, const Levels& levels, bool is_last_k_block,
                 const std::optional<Tensor>& totals = std::nullopt) {
    const Tensor panels = pack(product);
    const Tensor lhs =
        image_ != nullptr ? windowed_lhs(product, levels.pack) : staged_lhs(product, levels);
    const bool staged = !is_in_place(product, lhs);
    const bool is_stored = product.is_constant && !product.narrow;
    const Tensor sums = accumulate(product, lhs, is_stored ? k_.precompute(panels) : panels, levels,
                                   is_last_k_block);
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
      func.unroll(axis_var(row));
      if (takes_panels_in_turn_) {
        func.reorder(axis_var(row), axis_var(panel));
      } else {
        func.bound(axis_var(panel), 0, width_).unroll(axis_var(panel));
      }
    }
    sums.func().vectorize(axis_var(lane));
    tile.func().vectorize(axis_var(lane), vector_lanes()).unroll(axis_var(lane));
    if (staged) place_lhs(lhs, levels.rows);
    return tile;
  }

  void skip_empty_tiles(LoopNest& nest) const {
    nest.loops.where(has_rows(nest.index));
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

  Halide::LoopLevel task_level_;
};

}  // namespace

void schedule(Kernel& k, const Problem& problem) { MainLoop(k, problem).store(); }

}  // namespace fusewright::gemm
