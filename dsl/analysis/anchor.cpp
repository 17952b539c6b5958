#include <fusewright/dsl/analysis/anchor.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>

namespace fusewright {

std::vector<const Stage*> find_anchors(const Trace& trace, const std::vector<Tensor>& results) {
  const Shape& shape = results[0].shape();
  std::vector<const Stage*> anchors;
  bool elementwise = true;
  const auto inspect = [&](const Expr& value, bool may_read) {
    ir::expand(value, [&](const ir::Read& read) {
      const Stage* stage = trace.find_stage(read.source);
      if (std::ranges::count(anchors, stage) == 0) return Expr();
      elementwise = elementwise && may_read && is_identity(read.index, shape);
      return Halide::undef(halide_type(stage->type.dtype));
    });
  };
  for (const Stage& stage : trace.stages) {
    if (!stage.reduction && !stage.join) continue;
    if (stage.type.shape != shape) return {};
    const Index at = axis_vars(stage.type.rank());
    if (!anchors.empty())
      inspect(stage.join ? stage.tensor()(at) : stage.reduction->term(at), false);
    anchors.push_back(&stage);
  }
  for (const Tensor& result : results) {
    if (result.shape() != shape) return {};
    inspect(result(axis_vars(result.rank())), true);
  }
  return elementwise ? anchors : std::vector<const Stage*>{};
}

std::pair<Expr, Expr> Contraction::factors(const Stage& stage, const Index& at,
                                           const Index& reduced) const {
  const auto [first, second] =
      ir::as_product(ir::expand(stage.reduction.value().term(at, reduced))).value();
  return lhs_first ? std::pair(first, second) : std::pair(second, first);
}

Index Contraction::element(const Shape& shape, const Expr& matrix, const Expr& row,
                           const Expr& in_row) const {
  Index at(shape.size(), in_row);
  const Index coordinates =
      joined(unravel(matrix, only(shape, batch)), unravel(row, only(shape, rows)));
  const Axes axes = joined(batch, rows);
  for (size_t i = 0; i < axes.size(); ++i) at[axes[i]] = coordinates[i];
  return at;
}

const Stage* find_windowed(const Stage& stage) {
  // No prologue turns a product into a convolution, though a reshape can look like a window.
  if (stage.owner != nullptr && stage.owner->access.family == Family::contraction &&
      !stage.owner->access.has(AxisAccess::window)) {
    return nullptr;
  }
  const Reduction& reduction = stage.reduction.value();
  const auto slides = [&](const Expr& coordinate) {
    const size_t positions = axes_in(coordinate, stage.type.rank()).size();
    return positions > 0 && ir::variables_in(coordinate).size() > positions &&
           ir::reads_in(coordinate).empty();
  };
  const Stage* windowed = nullptr;
  ir::expand(reduction.term(axis_vars(stage.type.rank())), [&](const ir::Read& read) {
    const Stage* source = Trace::current().find_stage(read.source);
    // An axis that is merely split looks the same, but then each element is read once.
    if (windowed == nullptr && source != nullptr && std::ranges::any_of(read.index, slides) &&
        product(source->type.shape) != product(reduction.terms.shape())) {
      windowed = source;
    }
    return Expr();
  });
  return windowed;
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
  const auto has = [](const Axes& axes, int axis) { return std::ranges::count(axes, axis) > 0; };
  Contraction contraction{.column = rank - 1};
  // In a grouped convolution no axis is the filters' alone, and it stays a plain reduction.
  if (find_windowed(stage) != nullptr) {
    const Axes filters =
        without(axis_range(0, rank), std::ranges::max(first, second, {}, &Axes::size));
    if (filters.empty()) return std::nullopt;
    contraction = {.column = filters.back(), .windowed = true};
  }
  if (has(first, contraction.column) && has(second, contraction.column)) return std::nullopt;

  contraction.lhs_first = !has(first, contraction.column);
  contraction.batch = contraction.lhs_first ? second : first;
  std::erase(contraction.batch, contraction.column);
  contraction.rows = without(axis_range(0, rank), joined(contraction.batch, {contraction.column}));
  // With no rows to share a column, as in a matrix-vector product, tiles have nothing to gain.
  if (contraction.rows.empty()) return std::nullopt;
  return contraction;
}

std::optional<Contraction> common_form(const std::vector<const Stage*>& stages) {
  std::optional<Contraction> common;
  for (const Stage* stage : stages) {
    const std::optional<Contraction> form = as_contraction(*stage);
    if (!form || stage->type != stages[0]->type) return std::nullopt;
    if (!common) common = form;
    if (form->column != common->column) return std::nullopt;
    for (const int axis : form->batch) std::erase(common->rows, axis);
    common->batch =
        without(axis_range(0, stage->type.rank()), joined(common->rows, {form->column}));
  }
  return common && !common->rows.empty() ? common : std::nullopt;
}

bool are_sibling_products(const std::vector<const Stage*>& stages) {
  constexpr size_t most = 4;
  const auto lhs_of = [](const Stage* stage) {
    const int rank = stage->type.rank();
    const Index all = axis_vars(rank + static_cast<int>(stage->reduction.value().axes.size()));
    const Index reduced = without(all, axis_range(0, rank));
    return as_contraction(*stage).value().factors(*stage, axis_vars(rank), reduced).first;
  };
  return stages.size() <= most && common_form(stages) &&
         std::ranges::all_of(stages, [&](const Stage* stage) {
           return stage == stages[0] ||
                  (stage->reduction.value().extents() == stages[0]->reduction.value().extents() &&
                   ir::same_index({lhs_of(stage)}, {lhs_of(stages[0])}));
         });
}

std::optional<Selector> find_selector(const Expr& factor, const Axes& axes, int rank) {
  const auto count_axes = [&](const Expr& value) {
    const auto is_given = [&](int axis) { return std::ranges::count(axes, axis) > 0; };
    return std::ranges::count_if(axes_in(value, rank), is_given);
  };
  for (const ir::Read& read : ir::reads_in(factor)) {
    const Trace& trace = Trace::current();
    const Stage* stage = trace.find_stage(read.source);
    if (!read.from_buffer && (stage == nullptr || stage->is_bare())) continue;
    const Shape& shape =
        read.from_buffer ? trace.arguments.at(read.source).shape() : stage->type.shape;
    for (int axis = 0; axis < std::ssize(read.index); ++axis) {
      const Expr& coordinate = read.index[axis];
      if (ir::reads_in(coordinate).empty() ||
          std::ssize(ir::variables_in(coordinate)) != count_axes(coordinate) ||
          count_axes(ir::replace(factor, coordinate, 0)) > 0) {
        continue;
      }
      return Selector{coordinate, shape[axis]};
    }
  }
  return std::nullopt;
}

Expr expand_reductions(const Trace& trace, const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    const Stage* stage = trace.find_stage(read.source);
    if (stage == nullptr) return Expr();
    const std::optional<Reduction>& reduction = stage->spans ? stage->spans : stage->reduction;
    return reduction ? expand_reductions(trace, reduction->term(read.index)) : Expr();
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
