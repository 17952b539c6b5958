#include <fusewright/dsl/anchor.h>

#include <algorithm>

#include <fusewright/dsl/halide_ir.h>

namespace fusewright {

const Stage* find_anchor(const Trace& trace, const std::vector<Tensor>& results) {
  const Stage* anchor = nullptr;
  for (const Stage& stage : trace.stages) {
    if (!stage.reduction && !stage.join) continue;
    if (anchor != nullptr) return nullptr;
    anchor = &stage;
  }
  if (anchor == nullptr) return nullptr;

  bool elementwise = true;
  for (const Tensor& result : results) {
    if (result.shape() != anchor->type.shape) return nullptr;
    ir::expand(result(axis_vars(result.rank())), [&](const ir::Read& read) {
      if (read.source != anchor->func.name()) return Expr();
      elementwise = elementwise && is_identity(read.index, result.shape());
      return Halide::undef(halide_type(anchor->type.dtype));
    });
  }
  return elementwise ? anchor : nullptr;
}

std::pair<Expr, Expr> Contraction::factors(const Stage& stage, const Index& at,
                                           const Index& reduced) const {
  const auto [first, second] =
      ir::as_product(ir::expand(stage.reduction.value().term(at, reduced))).value();
  return row_factor_first ? std::pair(first, second) : std::pair(second, first);
}

std::optional<Contraction> as_contraction(const Stage& stage) {
  const int rank = stage.type.rank();
  if (!stage.reduction || stage.reduction->combiner != Combiner::sum || rank == 0) {
    return std::nullopt;
  }
  const auto product = ir::as_product(ir::expand(stage.reduction->term(axis_vars(rank))));
  if (!product) return std::nullopt;
  const Axes first = axes_in(product->first, rank);
  const Axes second = axes_in(product->second, rank);
  const auto has_columns = [&](const Axes& axes) { return std::ranges::count(axes, rank - 1) > 0; };
  if (has_columns(first) && has_columns(second)) return std::nullopt;

  Contraction contraction{.row_factor_first = !has_columns(first)};
  contraction.batch = contraction.row_factor_first ? second : first;
  std::erase(contraction.batch, rank - 1);
  contraction.rows = without(axis_range(0, rank - 1), contraction.batch);
  // With no rows to share a column, as in a matrix-vector product, tiles have nothing to gain.
  if (contraction.rows.empty()) return std::nullopt;
  return contraction;
}

Expr expand_reductions(const Trace& trace, const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    const Stage* stage = trace.find_stage(read.source);
    if (stage == nullptr || !stage->reduction) return Expr();
    return expand_reductions(trace, stage->reduction->term(read.index));
  });
}

Axes axes_in(const Expr& value, int rank) {
  const std::set<std::string> variables = ir::variables_in(value);
  Axes axes = axis_range(0, rank);
  std::erase_if(axes, [&](int axis) { return !variables.contains(axis_var(axis).name()); });
  return axes;
}

bool is_identity(const Index& index, const Shape& shape) {
  return std::ranges::all_of(axis_range(0, static_cast<int>(shape.size())), [&](int axis) {
    return shape[axis] == 1 || ir::as_variable(index[axis]) == axis_var(axis).name();
  });
}

}  // namespace fusewright
