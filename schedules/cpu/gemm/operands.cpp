#include <fusewright/schedules/cpu/gemm/operands.h>

#include <algorithm>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gemm {

/// Whether the rhs lies as the filters of a convolution usually do: [filter, channel, tap…].
static bool has_taps_innermost(const Product& product) {
  const Stage& stage = *product.stage;
  const Index depth = stage.reduction.value().variables();
  const Expr rhs = product.form.factors(stage, axis_vars(stage.type.rank()), depth).second;
  return std::any_of(depth.begin(), depth.end() - 1,
                     [&](const Expr& tap) { return reads_along(rhs, tap); });
}

Tensor Operands::pack(const Product& product) const {
  const bool packs_choices = product.choices && !product.narrow;
  const int lanes = product.is_constant ? stored_lanes_ : lanes_;
  const Shape outer{packs_choices ? product.choices->extent(0) : matrices_, k_blocks_,
                    panel_count_};
  return compute(
      "panels", joined(joined(outer, staged_depth(product)), {lanes}), [&](const Index& i) {
        if (product.narrow) {
          Expr position = i[1];
          for (size_t axis = 0; axis < product.depth.size(); ++axis)
            position = position * block_k(product)[axis] + i[3 + axis];
          return product.narrow->at(product.choose(i[0]), position, i[2], i.back());
        }
        Expr column = i[2] * lanes + i.back();
        if (columns_ % lanes != 0) column = Halide::min(column, columns_ - 1);
        const Index depth(i.begin() + 3, i.end() - 1);
        if (!packs_choices) return factors(product, element(i[0], 0, column), i[1], depth).second;
        const Index at = joined(joined(Index{i[0]}, in_k_block(product, i[1], depth)), {column});
        return ir::expand((*product.choices)(at));
      });
}

Index Operands::among_all_panels(const Index& i) const {
  const Index tile{i[item], 0, 0, 0, 0};
  return with(with(i, 0, matrix_at(tile)), 2,
              Halide::min(first_panel_at(tile) + i[2], panel_count_ - 1));
}

Tensor Operands::panels_of_item(const Tensor& all) const {
  const Shape shape = with(with(all.shape(), 0, loops_[item]), 2, loops_[tile_in_group] * width_);
  return compute("item_panels", shape, [&](const Index& i) { return all(among_all_panels(i)); });
}

Index Operands::in_panels(const Product& product, const Index& at, const Index& depth) const {
  Index outer{at[item], at[k_block], at[tile_in_group] * width_ + at[panel]};
  if (is_prepacked(product)) {
    outer[0] = product.narrow ? matrix_at(at) : product.choose(matrix_at(at));
    outer[2] = Halide::min(first_panel_at(at) + at[panel], panel_count_ - 1);
  }
  return joined(joined(outer, depth), {at[lane]});
}

void Operands::place_panels(const Product& product, const Tensor& panels,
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
  if (has_taps_innermost(product)) return gather_filters(panels);
  std::vector<Halide::VarOrRVar> order{axis_var(last), axis_var(2)};
  for (int axis = last - 1; axis > 2; --axis) order.emplace_back(axis_var(axis));
  func.bound(order[0].var, 0, lanes_).reorder(order).vectorize(order[0]);
  func.bound_storage(axis_var(last - 1), odd(panels.extent(last - 1)));
  const Index i = axis_vars(last + 1);
  ir::edit_first_value(func, [&](Expr value) {
    if (k_blocks_ != 1) value = fetching_rhs(product, among_all_panels(i), value);
    if (!packs_in_first_tile(product)) return value;
    const Expr has_packing_tile = blocks_.count(block_at({i[item], 0, 0})) >= height_;
    return Halide::select(has_packing_tile, Halide::undef(value.type()), value);
  });
}

/// With narrower vectors a tile takes one cache line of each row, and the products take so long
/// that there is little to hide. A prologue would take the registers of the sums.
bool Operands::packs_in_first_tile(const Product& product) const {
  if (k_.isa() < Isa::avx512 || product.is_constant || product.narrow ||
      product.depth.size() != 1 || !ir::is_never(discards_)) {
    return false;
  }
  const Index depth = product.stage->reduction.value().variables();
  const Expr rhs = product.form.factors(*product.stage, axis_vars(type_.rank()), depth).second;
  return reads_along(rhs, axis_var(form_.column)) && ir::count_operations(rhs) <= 1;
}

Expr Operands::is_packing_tile(const Levels& levels, const Index& at) const {
  // As a condition on the loops themselves, this would narrow the region of the sums.
  return once_in_tile(levels, "is_packing", at, [&](const Index& i) {
    return i[block_in_chunk] == 0 && i[row_tile] == 0 && rows_left(levels, i) >= height_;
  });
}

Expr Operands::fetching_rhs(const Product& product, const Index& i, const Expr& value) const {
  constexpr int ahead = 8;
  const Index at = element(i[0], 0, i[2] * lanes_);
  const auto read = ir::reads_in(factors(product, at, i[1], {i[3] + ahead}).second);
  if (read.size() != 1 || !may_be_large(k_, read[0])) return value;
  return with_prefetch(k_, read[0], 0, value);
}

Tensor Operands::staged_lhs(const Product& product, const Levels& levels) const {
  const Shape shape = joined(only(loops_, axis_range(0, panel)), staged_depth(product));
  return compute("lhs", shape, [&](const Index& i) {
    const Index at = element_in_tile(levels, i, row_in_use(levels, i), 0);
    return factors(product, at, i[k_block], {i.begin() + panel, i.end()}).first;
  });
}

Tensor Operands::windowed_lhs(const Product& product, const Halide::LoopLevel& level) const {
  const int x = form_.rows.back();
  const auto place = [&](const Index& i, const Expr& j, const Index& depth) {
    const Index at = element_in_block(with(i, block_in_chunk, 0), j, 0);
    return window_index(*product.stage, *image_, at, depth);
  };
  // The axes are the item and those of the depth, with a pixel for the tap along x.
  const int pixel = static_cast<int>(product.depth.size()) - 1;
  const int channel = pixel + 1;
  const Dim& pixels = image_->type.shape[x];
  const Shape shape = with(joined(Shape{loops_[item]}, product.depth), pixel, pixels);
  const Tensor windows = compute("windows", shape, [&](const Index& i) {
    const Index first = place({i[item], 0, 0}, 0, without(with(i, pixel, 0), {item}));
    return image_->tensor()(with(first, x, Halide::clamp(i[pixel], 0, pixels - 1)));
  });
  Halide::Func func = windows.func().compute_at(level).bound(axis_var(channel), 0, shape.back());
  if ((4 - shape.back()).is_nonnegative()) {
    // The few channels of a picture stay in their planes.
    func.reorder_storage(axis_var(pixel), axis_var(channel))
        .reorder(axis_var(pixel), axis_var(channel));
    vectorize_axis(func, pixel, pixels, k_.lanes());
  } else {
    vectorize_axis(func.never_partition_all(), channel, shape.back(), k_.lanes());
    if (comes_from_planes(k_, image_->tensor())) func.reorder(axis_var(pixel), axis_var(channel));
  }
  return compute("lhs", joined(only(loops_, axis_range(0, panel)), product.depth),
                 [&](const Index& i) {
                   const Index depth(i.begin() + panel, i.end());
                   const Expr along = place(i, i[row_tile] * height_ + i[row], depth)[x];
                   return windows(with(joined(Index{i[item]}, depth), pixel, along));
                 });
}

void Operands::place_lhs(const Tensor& lhs, const Halide::LoopLevel& level) const {
  const Index i = axis_vars(lhs.rank());
  const int lanes = staging_lanes(k_, lhs);
  // An address may come from ids, which must not be read past their end.
  const Expr next = i[row_tile] + cast(DType::i32, has_rows(with(i, row_tile, i[row_tile] + 1)));
  for (const ir::Read& read : ir::reads_in(ir::expand(lhs(with(i, row_tile, next))))) {
    if (!may_be_large(k_, read) || read.index.empty() ||
        !ir::variables_in(read.index.back()).contains(ir::as_variable(i.back()))) {
      continue;
    }
    for (int first = 0; first < lanes; first += line_bytes / size_of(lhs.dtype())) {
      ir::edit_first_value(
          lhs.func(), [&](const Expr& value) { return with_prefetch(k_, read, first, value); });
    }
  }
  vectorize_rows(lhs.func().compute_at(level), axis_var(lhs.rank() - 1), lanes);
}

bool Operands::is_in_place(const Product& product, const Tensor& lhs) const {
  const std::optional<ir::Read> read = ir::as_read(ir::expand(lhs(axis_vars(lhs.rank()))));
  if (!read || product.form.windowed) return read.has_value();
  const Index depth = product.stage->reduction.value().variables();
  const Expr factor = product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first;
  return run_of_lhs(product) ||
         std::ranges::all_of(ir::as_read(factor).value().index, [&](const Expr& coordinate) {
           return std::ranges::all_of(
               depth, [&](const Expr& d) { return has_fixed_stride(coordinate, d); });
         });
}

std::optional<int> Operands::run_of_lhs(const Product& product) const {
  constexpr int shortest = 32;
  const Index depth = product.stage->reduction.value().variables();
  const std::optional<ir::Read> read =
      ir::as_read(product.form.factors(*product.stage, axis_vars(type_.rank()), depth).first);
  if (!read || !read->from_buffer || read->index.empty() || depth.size() != 1 || k_blocks_ != 1 ||
      is_thin_ || product.form.windowed)
    return std::nullopt;
  const Dim& run = k_.trace().arguments.at(read->source).extent(-1);
  if (!run.is_constant() || run.value() < shortest || product.depth[0] % run != 0 ||
      product.depth[0] == run)
    return std::nullopt;
  const Expr which = ir::placeholder(DType::i32, "run");
  const Expr step = ir::placeholder(DType::i32, "step") % run;
  const auto at = [&](const Expr& coordinate, const Expr& offset) {
    return ir::substitute(coordinate, depth, {which * run + offset});
  };
  for (size_t axis = 0; axis < read->index.size(); ++axis) {
    const Expr moved = axis + 1 == read->index.size() ? step : 0;
    const Expr rest = at(read->index[axis], step) - at(read->index[axis], 0) - moved;
    if (ir::as_integer(ir::simplified(ir::expand(rest))) != 0) return std::nullopt;
  }
  return static_cast<int>(run.value());
}

std::optional<ir::Read> Operands::weights_to_fetch(const Product& product, const Tensor& panels,
                                                   const Expr& matrix) const {
  if (!product.is_constant && (matrices_ == 1 || k_blocks_ != 1)) return std::nullopt;
  const Tensor& source =
      product.narrow ? product.narrow->stored(product.narrow->largest_part()) : panels;
  const Index start = joined(Index{product.choose(matrix)}, Index(source.rank() - 1, 0));
  std::optional<ir::Read> read = ir::as_read(ir::expand(source(start)));
  // On AVX2 the prefetch is also what lets the main loop be unrolled.
  if (read && (k_.isa() == Isa::avx2 ? read->from_buffer : may_be_large(k_, *read))) return read;
  return std::nullopt;
}

Expr Operands::fetching_ahead(const Product& product, const Tensor& panels, const Index& at,
                              const Index& depth, const Expr& value) const {
  const std::optional<ir::Read> read = weights_to_fetch(product, panels, matrix_at(at));
  if (!read) return value;
  const int k_pack = product.narrow ? product.narrow->k_pack() : 1;
  if (k_.expects_repeats() && is_prepacked(product) && !product.narrow) {
    // The last trip left the weights in some cache, and the groups may run in either order.
    constexpr int steps_ahead = 16;
    Expr step = cast(DType::i64, first_panel_at(at) + at[panel]);
    for (size_t axis = 0; axis < depth.size(); ++axis)
      step = step * product.depth[axis] + cast(DType::i64, depth[axis]);
    return ir::branch(at[row] == 0,
                      with_prefetch(k_, *read, (step + steps_ahead) * stored_lanes_, value), value);
  }
  const int width = takes_panels_in_turn_ ? 1 : width_;
  const int count = width > 2 ? 2 : 1;  // lines at each step

  Expr step = cast(DType::i64, at[row_tile] * loops_[tile_in_group] + at[tile_in_group]);
  if (takes_panels_in_turn_) step = step * width_ + at[panel];
  for (size_t axis = 0; axis < depth.size(); ++axis) {
    step = step * product.depth[axis] + cast(DType::i64, depth[axis]);
  }
  const Dim pace = min(ceil_div(width * lanes_, max(loops_[row_tile], 1) * count), lanes_);
  const Dim stretch =
      loops_[tile_in_group] * width_ * stored_lanes_ * fusewright::product(product.depth);
  const Expr offset =
      (group_at(at) + 1) * dim_as(DType::i64, stretch) + (step * count + at[row]) * pace;
  return ir::branch(at[row] < count && at[panel] % width == 0,
                    with_prefetch(k_, *read, offset / k_pack, value), value);
}

Expr Operands::fetching_for_epilogue(const Product& product, const Levels& levels, const Index& i,
                                     const Expr& value) const {
  if (form_.column != type_.rank() - 1) return value;
  const Expr column = (first_panel_at(i) + i[panel]) * lanes_;
  const Index at =
      element_in_tile(levels, i, image_ != nullptr ? i[row] : row_in_use(levels, i), column);
  Expr fetching = prefetch_epilogue(k_, at, value);
  if (image_ == nullptr) return fetching;
  fetching = ir::branch(i[panel] == 0 && i[row] == 0,
                        prefetch_next_planes(k_, *product.stage, at, height_, fetching), fetching);
  return ir::branch(i[panel] == 0, prefetch_next_windows(k_, *product.stage, at, fetching),
                    fetching);
}

Expr Operands::fetching_next_rows(const Product& product, const Tensor& lhs, const Index& i,
                                  Expr value) const {
  constexpr int max_lines = 4;  // of a row. The CPU's own prefetcher keeps up with longer ones.
  constexpr int tiles_ahead = 3;
  const int line = line_bytes / size_of(type_.dtype);
  const Dim depth = fusewright::product(product.depth);
  if (image_ != nullptr || depth != product.depth.back() || !depth.is_constant() ||
      depth.value() > max_lines * line || !is_in_place(product, lhs)) {
    return value;
  }
  const Index start =
      joined(with(only(i, axis_range(0, panel)), tile_in_group, 0), Index(product.depth.size(), 0));
  const ir::Read read = ir::as_read(ir::expand(lhs(start))).value();
  if (!may_be_large(k_, read) || k_.trace().arguments.at(read.source).extent(-1) != depth)
    return value;
  const int lines = static_cast<int>(ceil_div(depth, line).value());
  // The panels of the group share the lines of a row between them.
  const Dim panels = loops_[tile_in_group] * width_;
  const int step =
      panels.is_constant() ? std::max(static_cast<int>(panels.value()), width_) : width_;
  const Expr own = i[panel] + (step > width_ ? i[tile_in_group] * width_ : 0);
  for (int first = 0; first < lines; first += step) {
    const Expr ahead =
        Expr(depth * height_ * tiles_ahead) + Halide::min(first + own, lines - 1) * line;
    value = ir::branch(first + i[panel] < lines, with_prefetch(k_, read, ahead, value), value);
  }
  return value;
}

Expr Operands::streaming(const Product& product, const Index& at, const Expr& which_panel,
                         const Expr& depth, const Expr& value) const {
  const PackedOperand& narrow = product.narrow.value();
  const Tensor& source = narrow.stored(narrow.largest_part());
  const Expr position = (at[k_block] * block_k(product)[0] + depth) / narrow.k_pack();
  const ir::Read read =
      ir::as_read(ir::expand(source({product.choose(matrix_at(at)), which_panel, position, 0})))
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

}  // namespace fusewright::gemm
