#include <fusewright/dsl/halide/bounds.h>

#include <algorithm>

#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

using namespace Halide::Internal;

std::optional<std::string> find_in(const Trace& trace, const std::vector<Tensor>& operands,
                                   const Stage& stage, const Definition& definition) {
  Scope<Interval> ranges;
  for (int axis = 0; !stage.is_bare() && axis < stage.type.rank(); ++axis)
    ranges.push(axis_var(axis).name(), {0, Expr(stage.type.shape[axis] - 1)});
  for (const ReductionVariable& loop : definition.schedule().rvars())
    ranges.push(loop.var, {loop.min, loop.min + loop.extent - 1});

  for (const Expr& value : definition.values()) {
    for (const ir::Read& read : ir::reads_in(substitute_in_all_lets(value))) {
      const Stage* source = trace.find_stage(read.source);
      if (source == nullptr || source->is_bare()) continue;
      for (int axis = 0; axis < source->type.rank(); ++axis) {
        const Interval range =
            bounds_of_expr_in_scope(common_subexpression_elimination(read.index[axis]), ranges);
        if (!range.is_bounded()) continue;
        const std::optional<int64_t> low = as_const_int(simplify(range.min));
        const std::optional<int64_t> high = as_const_int(simplify(range.max));
        if (!low || !high || (*low >= 0 && *high < source->type.shape[axis].value())) continue;
        const auto operand = std::ranges::find(
            operands, read.source, [](const Tensor& each) { return each.func().name(); });
        const std::string& name = stage.name;
        return fmt::format(
            "stage {:?} reads {}, which is {}, from {} to {} along axis {}",
            name.ends_with("_term") ? name.substr(0, name.size() - 5) : name,
            operand == operands.end()
                ? fmt::format("stage {:?}", source->name)
                : fmt::format("operand {} ({:?})", operand - operands.begin(), operand->label()),
            source->type, *low, *high, axis);
      }
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_read_out_of_bounds(const Trace& trace,
                                                   const std::vector<Tensor>& operands) {
  for (const Stage& stage : trace.stages) {
    const Function function = stage.func.function();
    if (stage.owner == nullptr || !function.has_pure_definition()) continue;
    for (const Definition& definition :
         joined(std::vector{function.definition()}, function.updates())) {
      if (auto found = find_in(trace, operands, stage, definition)) return found;
    }
  }
  return std::nullopt;
}

}  // namespace fusewright
