#include <fusewright/schedules/gpu/matrix_view.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/gpu/grid.h>

namespace fusewright::gpu {

MatrixView::MatrixView(const Shape& shape, const Contraction& form)
    : shape(shape),
      swapped(form.column < form.rows.back()),
      batch(form.batch),
      rows(swapped ? Axes{form.column} : form.rows),
      columns(swapped ? form.rows : Axes{form.column}) {}

Index MatrixView::element(const Expr& matrix, const Expr& m, const Expr& n) const {
  Index at(shape.size());
  for (const auto& [axes, flat] : {std::pair(batch, matrix), {rows, m}, {columns, n}}) {
    const Index coordinates = locate(flat, only(shape, axes));
    for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
  }
  return at;
}

Dim depth_of(const Stage& stage) { return product(stage.reduction.value().extents()); }

Expr operand_of(const Stage& stage, bool lhs, const Index& at, const Expr& k) {
  const auto [left, right] = as_contraction(stage).value().factors(
      stage, at, locate(k, stage.reduction.value().extents()));
  return lhs ? left : right;
}

bool lies_along(const Stage& stage, bool lhs, const Axes& axes) {
  const int rank = stage.type.rank();
  const auto [left, right] = as_contraction(stage).value().factors(
      stage, axis_vars(rank), stage.reduction.value().variables());
  return std::ranges::any_of(ir::reads_in(lhs ? left : right), [&](const ir::Read& read) {
    return !read.index.empty() &&
           std::ranges::count(axes_in(read.index.back(), rank), axes.back()) > 0;
  });
}

}  // namespace fusewright::gpu
