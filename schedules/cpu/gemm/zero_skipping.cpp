//   task: one block of rows, one tile of columns
//     K block but the last, row tile: add to the totals
//     row tile: add the last K block to those, then run the epilogue and store
//
// So a K block of the panels stays in the L1 cache while all the rows pass. Each element is still
// one running sum, with the bits that the dense main loop gives, except that it is never -0.
#include <fusewright/schedules/cpu/gemm/zero_skipping.h>

#include <algorithm>

#include <fusewright/dsl/math.h>
#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::gemm {

using microkernels::sparse_depth;

ZeroSkipping::Weights ZeroSkipping::prepare_weights() {
  const Tensor source = k_.trace().arguments.at(products_[0].rhs_argument().value());
  const Tensor largest =
      reduce("largest_weight", Combiner::max, source.shape(), axis_range(0, source.rank()),
             [&](const Index& i) {
               return Halide::reinterpret<uint32_t>(cast(DType::f32, source(i))) & 0x7fffffff;
             });
  // This is stored with the weights, since a library may open those of another training run.
  const Tensor are_finite =
      compute("are_finite", {1}, [&](const Index&) { return largest({}) < 0x7f800000; });
  return {k_.precompute(pack(products_[0])), k_.precompute(are_finite)};
}

Dim ZeroSkipping::blocks_in_tap() const {
  return ceil_div(products_[0].depth.back(), sparse_depth);
}

Dim ZeroSkipping::block_count() const {
  const Shape& depth = products_[0].depth;
  return product(with(depth, static_cast<int>(depth.size()) - 1, blocks_in_tap()));
}

/// Where a K block starts. It lies along the last axis of the depth, and at the end of that it
/// overlaps the one before.
Index ZeroSkipping::depth_at(const Expr& block) const {
  const Shape& depth = products_[0].depth;
  Index start = unravel(block, with(depth, static_cast<int>(depth.size()) - 1, blocks_in_tap()));
  start.back() = Halide::min(start.back() * sparse_depth, depth.back() - sparse_depth);
  return start;
}

/// Memory for the microkernel to write, over the `outer` loops. A call must be the value of an
/// element, so there is a spare row for it.
Tensor ZeroSkipping::sums(const std::string& name, int outer, const Dim& rows) const {
  const Shape shape = joined(only(loops_, axis_range(0, outer)),
                             {rows + 1, microkernels::max_sparse_panels(k_.lanes()) * lanes_});
  Tensor tensor(stage(name), {DType::i32, shape});
  Halide::Func func = tensor.func();
  func(halide_order(axis_vars(tensor.rank()))) = Halide::undef<int32_t>();
  for (const int axis : {outer, outer + 1}) func.bound(axis_var(axis), 0, shape[axis]);
  return tensor;
}

/// Whether each row of a K block is a run of floats that are in memory already.
bool ZeroSkipping::lies_along_memory(const Tensor& lhs) const {
  const Index i = axis_vars(lhs.rank());
  const std::optional<ir::Read> read = ir::as_read(ir::expand(lhs(i)));
  const Stage* image = find_windowed(*products_[0].stage);
  if (!read || read->index.empty() ||
      !(read->from_buffer || (image != nullptr && read->source == image->func.name()))) {
    return false;
  }
  Index start = read->index;
  start.back() = ir::expand(ir::simplified(start.back() - i.back()));
  return std::ranges::none_of(start, [&](const Expr& coordinate) {
    return ir::variables_in(coordinate).contains(ir::as_variable(i.back()));
  });
}

/// The indirection buffer of a tile, over the loops down to `row`. Spare rows repeat the last.
Tensor ZeroSkipping::row_addresses(const Levels& levels, bool is_last_k_block) const {
  const Product& product = products_[0];
  const Shape rows = only(with(loops_, k_block, block_count()), axis_range(0, panel));
  const Tensor lhs = compute("lhs", joined(rows, {sparse_depth}), [&](const Index& i) {
    Index depth = depth_at(i[k_block]);
    depth.back() += i.back();
    return factors(product, element_in_tile(levels, i, row_in_use(levels, i), 0), 0, depth).first;
  });
  if (!lies_along_memory(lhs)) {
    place_lhs(lhs, levels.rows);
    lhs.func().bound(axis_var(panel), 0, sparse_depth).unroll(axis_var(panel));
  }
  // Halide sees no later load of a staged lhs. It would give its stack slot to another stage of
  // floats, which is why the sums are declared as integers.
  Tensor addresses = compute("row_addresses", rows, [&](const Index& i) {
    Expr address = ir::address_of(ir::expand(lhs(joined(i, {0}))));
    for (int each = 0; is_last_k_block && each < width_; ++each)
      address = fetching_for_epilogue(product, levels, joined(i, {each, 0}), address);
    return address;
  });
  addresses.func().compute_at(levels.rows).bound(axis_var(row), 0, height_);
  if (!is_last_k_block) addresses.func().unroll(axis_var(row));
  return addresses;
}

/// The call for the tile at `at`, given the addresses of its result and of its totals. The tiles of
/// a block prefetch the next K block between them, or after the last the next panels' first.
Expr ZeroSkipping::multiply(const Weights& weights, const Index& at, const Levels& levels,
                            const Tensor& rows, const Expr& out, const Expr& totals) const {
  const Dim depth = product(products_[0].depth);
  const Dim& length = products_[0].depth.back();
  const Expr panels = ir::address_of(
      weights.panels(joined(joined(Index{0, 0, first_panel_at(at)}, depth_at(at[k_block])), {0})));
  const Expr overlap = Halide::max((at[k_block] % blocks_in_tap() + 1) * sparse_depth - length, 0);

  const Expr share = at[row_tile] * (256 * width_ / max(loops_[row_tile], width_)) / 256;
  const Expr lines_ahead =
      sparse_depth +
      (share + Halide::select(at[k_block] == block_count() - 1, width_ - 1, 0)) * depth;
  return ir::call_runtime(
      "fusewright_gemm_skipping_zeros",
      {out, totals, ir::address_of(rows(joined(only(at, axis_range(0, row)), {0}))), panels,
       depth * lanes_, Halide::min(rows_left(levels, at), height_),
       Halide::min(Expr(panel_count_) - first_panel_at(at), width_), overlap,
       cast(DType::i32, weights.are_finite({0})),
       panels + cast(DType::u64, lines_ahead) * line_bytes, k_.lanes()});
}

Expr ZeroSkipping::sum_skipping_zeros(const Index& at, const Levels& levels,
                                      const Halide::LoopLevel& task) {
  const Weights weights = prepare_weights();
  const Dim earlier = block_count() - 1;
  const Expr none = literal(DType::u64, 0);
  const Dim rows = loops_[row_tile] * height_;
  const Tensor totals = sums("totals", k_block, rows);
  const auto totals_at = [&](const Index& i) {
    return ir::address_of(
        totals(joined(only(i, axis_range(0, k_block)), {i[row_tile] * height_, 0})));
  };
  if (earlier != 0) {
    Levels own;
    LoopNest nest(with(loops_, k_block, earlier), {k_block, row_tile});
    const Index i = with(with(nest.index, block_in_chunk, 0), tile_in_group, 0);
    nest.loops.where(has_rows(i));
    totals.func()(halide_order(joined(axis_vars(k_block), {rows, 0}))) =
        multiply(weights, i, own, row_addresses(own, false), totals_at(i),
                 Halide::select(i[k_block] == 0, none, totals_at(i)));
    totals.func().compute_at(task).update().never_partition_all();
    own.rows.set({totals.func(), nest[row_tile]});
  }

  const Tensor tile = sums("tile", row, height_);
  const Index outer = axis_vars(row);
  const Index i = with(outer, k_block, earlier);
  tile.func()(halide_order(joined(outer, {height_, 0}))) =
      multiply(weights, i, levels, row_addresses(levels, true),
               ir::address_of(tile(joined(outer, {0, 0}))), earlier == 0 ? none : totals_at(i));
  tile.func().compute_at(levels.tile).store_in(Halide::MemoryType::Stack).update().unscheduled();
  return Halide::reinterpret<float>(
      tile(joined(only(at, axis_range(0, panel)), {at[panel] * lanes_ + at[lane]})));
}

}  // namespace fusewright::gemm
