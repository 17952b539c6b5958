#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/dsl/stages/restate.h>

namespace fusewright {
namespace {

constexpr int block_rows = 64;

/// The term of a sum as two factors, over the stage's `axis_vars` and then those of its depth.
struct Factors {
  Expr lhs, rhs;  // The rhs has all that depends on the last axis.
};

void flatten(const Expr& value, Exprs& factors) {
  const auto product = ir::as_product(value);
  if (!product) return factors.push_back(value);
  flatten(product->first, factors);
  flatten(product->second, factors);
}

/// `value` with the stages from `first` on inlined, as far as they only reindex and multiply. The
/// others stay reads, so that they can still be stored.
Expr expand_products(size_t first, const Expr& value) {
  return ir::expand(value, [&](const ir::Read& read) {
    const Stage* stage = Trace::current().find_stage(read.source);
    if (stage == nullptr || stage->func.outputs() != 1) return Expr();
    const auto has_loops = [](const Stage* each) { return each->func.has_update_definition(); };
    const bool stays =
        stage->position < first ||
        std::ranges::any_of(Trace::current().stages_under(first, {stage->tensor()}), has_loops);
    return stays ? Expr(stage->func(halide_order(read.index))) : Expr();
  });
}

std::optional<Factors> regroup_factors(size_t first, const Stage& stage) {
  const Reduction& reduction = stage.reduction.value();
  const int rank = stage.type.rank();
  Index at = axis_vars(rank);
  for (int i = 0; i < std::ssize(reduction.axes); ++i)
    at.insert(at.begin() + reduction.axes[i], axis_var(rank + i));
  const Expr term =
      ir::substitute(reduction.terms.func().value(), axis_vars(reduction.terms.rank()), at);
  Exprs all;
  flatten(expand_products(first, term), all);
  Factors factors;
  for (const Expr& factor : all) {
    const bool has_column = std::ranges::count(axes_in(factor, rank), rank - 1) > 0;
    Expr& side = has_column ? factors.rhs : factors.lhs;
    side = side.defined() ? side * factor : factor;
  }
  return factors.lhs.defined() && factors.rhs.defined() ? std::optional(factors) : std::nullopt;
}

/// Rows sorted by their choice, in blocks that each have one. A block that is not full is padded.
struct Routing {
  Routing(const Shape& rows, const Selector& selector, Restated& restated)
      : selector(selector.coordinate), rows(rows) {
    const Dim count = product(rows);
    const Dim& choices = selector.count;
    height = max(min(count, block_rows), 1);
    blocks = min(count, count / block_rows + choices);
    const auto keep = [&](const Tensor& tensor) {
      restated.stored.insert(tensor.func().name());
      return tensor;
    };
    const Tensor choice = keep(compute("choice", {count}, [&](const Index& i) {
      return ir::substitute(selector.coordinate, axis_vars(static_cast<int>(rows.size())),
                            unravel(i[0], rows));
    }));
    const auto choice_of = [&](const Expr& row) {
      return Halide::clamp(choice({row}), 0, max(choices - 1, 0));
    };
    const auto chooses = [&](const Expr& row, const Expr& which) {
      return cast(DType::i32, choice_of(row) == which);
    };
    const Reducer add{{0}, [](const Exprs& a, const Exprs& b) { return Exprs{a[0] + b[0]}; }};
    const Tensor rank = keep(scan("rank", add, {count, choices}, 0,
                                  [&](const Index& i) { return Exprs{chooses(i[0], i[1])}; })[0]);
    const Tensor sizes = keep(sum("group_size", {count, choices}, {0},
                                  [&](const Index& i) { return chooses(i[0], i[1]); }));
    // The first block of each choice.
    const Tensor starts = keep(sum("group_start", {choices, choices}, {1}, [&](const Index& i) {
      return Halide::select(i[1] < i[0], (sizes({i[1]}) + height - 1) / height, 0);
    }));
    slot = keep(compute("slot", {count}, [&](const Index& i) {
      return starts({choice_of(i[0])}) * height + rank({i[0], choice_of(i[0])}) - 1;
    }));
    const Tensor nothing =
        compute("no_row", {blocks * height}, [](const Index&) { return Expr(0); });
    const Tensor numbers = compute("row", {count}, [](const Index& i) { return i[0]; });
    row = keep(scatter("row_of_slot", nothing, numbers,
                       {[&](const Index& i) { return Index{slot_of(i[0])}; }}));
    block_choice = keep(compute("block_choice", {blocks},
                                [&](const Index& i) { return choice_of(row_in(i[0], 0)); }));
    filled = keep(sum("block_rows", {blocks, choices}, {1}, [&](const Index& i) {
      const Expr left = sizes({i[1]}) - (i[0] - starts({i[1]})) * height;
      return Halide::select(i[0] >= starts({i[1]}), Halide::clamp(left, 0, height), 0);
    }));
  }

  [[nodiscard]] Expr slot_of(const Expr& flat) const {
    return Halide::clamp(slot.value()({flat}), 0, max(blocks * height - 1, 0));
  }
  [[nodiscard]] Expr row_in(const Expr& block, const Expr& position) const {
    return Halide::clamp(row.value()({block * height + position}), 0, max(product(rows) - 1, 0));
  }

  Expr selector;
  Shape rows;
  Dim height, blocks;
  std::optional<Tensor> slot, row, block_choice, filled;
};

Tensor grouped_product(const Stage& stage, const Factors& factors, const Selector& selector,
                       const Routing& routing, Restated& restated) {
  const int rank = stage.type.rank();
  const Shape depth = stage.reduction.value().extents();
  const Index variables = axis_vars(rank + static_cast<int>(depth.size()));
  const Shape shape{routing.blocks, routing.height, stage.type.shape.back()};
  const Expr chosen = ir::placeholder(DType::i32, "chosen");
  const Expr rhs = ir::replace(factors.rhs, selector.coordinate, chosen);
  const Tensor sums =
      sum(stage.name, joined(shape, depth), axis_range(3, 3 + static_cast<int>(depth.size())),
          [&](const Index& i) {
            const Index at =
                joined(unravel(routing.row_in(i[0], i[1]), routing.rows), without(i, {0, 1}));
            const Expr which =
                Halide::clamp(routing.block_choice.value()({i[0]}), 0, max(selector.count - 1, 0));
            return ir::substitute(factors.lhs, variables, at) *
                   ir::substitute(rhs, joined(variables, {chosen}), joined(at, {which}));
          });
  allow_precision(sums, stage.precision);
  // The choice lets a schedule skip the padding.
  const Tensor by_slot = compute(stage.name + "_by_slot", shape, [&](const Index& i) {
    return Halide::select(i[1] < routing.filled.value()({i[0]}), sums(i), literal(sums.dtype(), 0));
  });
  restated.stored.insert(by_slot.func().name());
  return compute(stage.name + "_by_row", stage.type.shape, [&](const Index& i) {
    Expr flat = 0;
    for (int axis = 0; axis < rank - 1; ++axis) flat = flat * routing.rows[axis] + i[axis];
    const Expr slot = routing.slot_of(flat);
    return by_slot({Halide::min(slot / routing.height, max(routing.blocks - 1, 0)),
                    slot % routing.height, i.back()});
  });
}

}  // namespace

void restate_products(size_t first, Restated& restated) {
  const Trace& trace = Trace::current();
  std::vector<Routing> routings;
  for (const Stage* stage : trace.stages_under(first, restated.results)) {
    const int rank = stage->type.rank();
    if (!stage->reduction || stage->reduction->combiner != Combiner::sum || rank < 2 ||
        as_contraction(*stage) || find_windowed(*stage) != nullptr) {
      continue;
    }
    const std::optional<Factors> factors = regroup_factors(first, *stage);
    if (!factors) continue;
    const Axes row_axes = axis_range(0, rank - 1);
    const Shape rows = only(stage->type.shape, row_axes);
    if (std::ssize(axes_in(factors->rhs, rank)) < rank &&
        !find_selector(factors->rhs, row_axes, rank)) {
      const Reduction& reduction = stage->reduction.value();
      const Shape all = joined(stage->type.shape, reduction.extents());
      const Tensor sums = sum(stage->name, all, axis_range(rank, static_cast<int>(all.size())),
                              [&](const Index&) { return factors->lhs * factors->rhs; });
      allow_precision(sums, stage->precision);
      restated.replace(first, stage->tensor(), sums);
      continue;
    }
    const std::optional<Selector> selector = find_selector(factors->rhs, row_axes, rank);
    if (!selector) continue;
    auto routing = std::ranges::find_if(routings, [&](const Routing& known) {
      return known.rows == rows && ir::same_index({known.selector}, {selector->coordinate});
    });
    if (routing == routings.end()) routing = routings.emplace(routing, rows, *selector, restated);
    restated.replace(first, stage->tensor(),
                     grouped_product(*stage, *factors, *selector, *routing, restated));
  }
}

}  // namespace fusewright
