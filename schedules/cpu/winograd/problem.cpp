#include <fusewright/schedules/cpu/winograd/problem.h>

#include <fusewright/dsl/analysis/anchor.h>

namespace fusewright::winograd {

Problem::Problem(Kernel& k, const Stage& sums, int64_t groups, std::vector<Axis> axes)
    : k(k),
      sums(sums),
      axes(std::move(axes)),
      grid(joined(Shape{k.shape()[0]}, sizes(&Axis::tiles))),
      pieces(product(sizes(&Axis::pieces))),
      groups(groups),
      channels(sums.reduction.value().extents().back()),
      filters(k.shape().back() / groups),
      panel_width((16 - filters).is_nonnegative() ? 16 : 32),
      panels(ceil_div(filters, panel_width)) {
  for (int i = 0; const Axis& axis : this->axes) {
    if (axis.is_transformed()) {
      transformed_.push_back(i);
      transforms = {transforms[1], axis.transforms};
    }
    ++i;
  }
  points = {transforms[0].points, transforms[1].points};
  outputs = {transforms[0].outputs, transforms[1].outputs};
}

Index Problem::along_axes(const Expr& y, const Expr& x) const {
  return with(with(Index(axes.size(), 0), transformed_.front(), y), transformed_.back(), x);
}

Problem::Position Problem::output(const Expr& tile, const Expr& y, const Expr& x) const {
  Position at = unravel(tile, grid);
  const Index j = along_axes(y, x);
  for (size_t i = 0; i < axes.size(); ++i) at[i + 1] = axes[i].output(at[i + 1], j[i]);
  return at;
}

Problem::Position Problem::pixel(const Expr& tile, const Expr& piece, const Expr& y,
                                 const Expr& x) const {
  Position at = unravel(tile, grid);
  const Index own = unravel(piece, sizes(&Axis::pieces));
  const Index j = along_axes(y, x);
  for (size_t i = 0; i < axes.size(); ++i) at[i + 1] = axes[i].input(at[i + 1], own[i], j[i]);
  return at;
}

Problem::Position Problem::pixel(const Position& output, const Index& taps) const {
  Position at = output;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is_ragged()) at[i + 1] = Halide::min(at[i + 1], axes[i].extent - 1);
    at[i + 1] = axes[i].pixel(at[i + 1], taps[i]);
  }
  return at;
}

void Problem::skip_past_ends(Halide::RDom& loops, const Position& output) const {
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is_ragged()) loops.where(output[i + 1] < axes[i].extent);
  }
}

Expr Problem::input(const Position& pixel, const Expr& group, const Expr& channel) const {
  // It is the first tap of that output's window. Along a stride, it is that tap of the first.
  Index at = pixel;
  Index taps(axes.size(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].stride > 1) std::swap(at[i + 1], taps[i]);
  }
  return factors(joined(at, {group * filters}), joined(taps, {channel})).first;
}

Expr Problem::weight(const Expr& group, const Expr& filter, const Index& depth) const {
  const Expr column = groups == 1 ? filter : group * filters + filter;
  return factors(joined(Index(grid.size(), 0), {column}), depth).second;
}

std::pair<Index, Expr> Problem::depth_in_piece(const Index& place) const {
  const Index own = unravel(place[2], joined(sizes(&Axis::pieces), {channels}));
  Index taps = along_axes(place[0], place[1]);
  Expr is_spare = Halide::cast<bool>(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    taps[i] = axes[i].tap(own[i], taps[i]);
    if (!axes[i].has_spare_taps()) continue;
    is_spare = is_spare || taps[i] >= axes[i].taps;
    taps[i] = Halide::min(taps[i], axes[i].taps - 1);
  }
  return {joined(taps, {own.back()}), is_spare};
}

bool Problem::has_constant_weights() const {
  const Shape shape = joined(Shape{groups, filters}, sums.reduction.value().extents());
  return k.is_constant(compute(
      "weights", shape, [&](const Index& i) { return weight(i[0], i[1], without(i, {0, 1})); }));
}

std::pair<Expr, Expr> Problem::factors(const Index& at, const Index& depth) const {
  const int last = sums.type.rank() - 1;
  const Contraction form{.column = last, .rows = axis_range(0, last), .windowed = true};
  return form.factors(sums, at, depth);
}

}  // namespace fusewright::winograd
