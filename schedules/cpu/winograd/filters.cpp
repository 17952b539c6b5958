#include <fusewright/schedules/cpu/winograd/filters.h>

#include <bit>

#include <fusewright/schedules/cpu/register_tile.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright::winograd {
namespace {

Tensor pack_taps(const Problem& p) {
  const Shape outer{p.groups, 1, ceil_div(p.filters, line_floats)};
  const Shape shape = joined(joined(outer, p.sizes(&Axis::taps)), {p.channels, line_floats});
  return compute("panels", shape, [&](const Index& i) {
    Expr filter = i[2] * line_floats + i.back();
    if (p.filters % line_floats != 0) filter = Halide::min(filter, p.filters - 1);
    return p.weight(i[0], filter, {i.begin() + 3, i.end() - 1});
  });
}

/// The weight of a filter of a panel of a group, at a `depth`, which is [tap…, channel].
using Weight = std::function<Expr(const Expr& group, const Expr& panel, const Expr& filter,
                                  const Index& depth)>;

/// The filters transformed along y, and along both axes.
std::pair<Tensor, Tensor> transform_filters(const Problem& p, const Weight& weight) {
  const auto& [along_y, along_x] = p.transforms;
  const Shape shape{p.groups * p.panels, along_y.taps, along_x.taps, p.pieces * p.channels,
                    p.panel_width};
  const Tensor taps = compute("taps", shape, [&](const Index& i) {
    const Index place = unravel(i[0], {p.groups, p.panels});
    const auto [depth, is_spare] = p.depth_in_piece({i[1], i[2], i[3]});
    return cast(DType::f64,
                Halide::select(is_spare, 0.0F, weight(place[0], place[1], i[4], depth)));
  });
  const auto transform = &Transforms::of_filter;
  const Tensor half = transformed("half_filters", taps, 1, p.points[0], along_y, transform);
  const Tensor wide = transformed("wide_filters", half, 2, p.points[1], along_x, transform);
  return {half, compute("filters", wide.shape(),
                        [&](const Index& i) { return cast(DType::f32, wide(i)); })};
}

Filters constant_filters(const Problem& p) {
  const auto weight = [&](const Expr& group, const Expr& panel, const Expr& filter,
                          const Index& depth) {
    return p.weight(group, Halide::min(panel * p.panel_width + filter, p.filters - 1), depth);
  };
  return {p.k.precompute(transform_filters(p, weight).second), p.k.precompute(pack_taps(p)),
          Halide::cast<bool>(0)};
}

Expr has_huge_weight(const Tensor& taps) {
  const Shape outer = only(taps.shape(), {0, 1, 2});
  const Axes depth = axis_range(3, taps.rank() - 1);
  const Tensor of_filter = reduce("filter_peaks", Combiner::max, taps.shape(), depth,
                                  [&](const Index& i) { return magnitude_bits(taps(i)); });
  const Tensor peaks = compute("weight_peaks", of_filter.shape(), of_filter);
  const Halide::Var filter = axis_var(3);
  peaks.func().compute_root().bound(filter, 0, line_floats).vectorize(filter);
  const Halide::VarOrRVar panel =
      parallelize_axes(peaks.func(), {0, 1, 2}, outer, without(taps.shape(), {0, 1, 2}));
  Halide::Func func = of_filter.func().compute_at({peaks.func(), panel}).vectorize(filter);
  const std::vector<Halide::RVar> loops = func.rvars();
  func.update()
      .reorder(joined(std::vector<Halide::VarOrRVar>{filter}, {loops.begin(), loops.end()}))
      .vectorize(filter);
  const Tensor peak = reduce("weight_peak", Combiner::max, peaks.shape(), {0, 1, 2, 3}, peaks);
  peak.func().compute_root();
  return peak({}) >= Expr(std::bit_cast<uint32_t>(largest_winograd_weight));
}

/// The taps are packed first, so that the transform and the search for huge ones read vectors.
Filters filters_of_call(const Problem& p, const Halide::LoopLevel& panel_level) {
  constexpr int tiles_of_a_block = 64;
  constexpr int cached_bytes = 8 << 20;
  const Tensor packed = pack_taps(p);
  gather_filters(packed);
  parallelize_axes(packed.func().compute_root(), {0, 1, 2}, packed.shape(),
                   without(packed.shape(), {0, 1, 2}));

  const auto weight = [&](const Expr& group, const Expr& panel, const Expr& filter,
                          const Index& depth) {
    const Expr line = panel * (p.panel_width / line_floats) + filter / line_floats;
    const Index outer{group, 0, Halide::min(line, packed.extent(2) - 1)};
    return packed(joined(joined(outer, depth), {filter % line_floats}));
  };
  const auto [half, whole] = transform_filters(p, weight);
  const Halide::Var y = axis_var(1);
  const Halide::Var x = axis_var(2);
  const Halide::Var depth = axis_var(3);
  const Halide::Var filter = axis_var(4);
  const Halide::Var lane("lane");
  Halide::Func func = whole.func().bound(filter, 0, p.panel_width);
  func.bound_storage(depth, odd(whole.extent(3))).split(filter, filter, lane, p.k.lanes());
  func.reorder(lane, x, y, filter, depth).vectorize(lane);
  if (typical_value(product(p.grid)) <= tiles_of_a_block ||
      typical_value(bytes_of(whole.type())) > cached_bytes) {
    func.compute_at(panel_level);
  } else {
    func.compute_root().parallel(axis_var(0));
  }
  half.func().compute_at(func, filter).reorder(filter, y, x).vectorize(filter);
  for (const Tensor& each : {half, whole}) {
    each.func().bound(y, 0, each.extent(1)).bound(x, 0, each.extent(2)).unroll(y).unroll(x);
  }
  return {whole, packed, has_huge_weight(packed)};
}

}  // namespace

Filters prepare_filters(const Problem& problem, const Halide::LoopLevel& panel_level) {
  return problem.has_constant_weights() ? constant_filters(problem)
                                        : filters_of_call(problem, panel_level);
}

}  // namespace fusewright::winograd
