#include <fusewright/dsl/analysis/batchwise.h>

#include <algorithm>
#include <set>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

class BatchUses {
 public:
  BatchUses(Trace& trace, Dim batch) : trace_(trace), batch_(std::move(batch)) {
    for (const std::string& symbol : batch_.symbols()) {
      if (std::ranges::count(trace.symbols, symbol) > 0) forbidden_.push_back(trace.symbol(symbol));
    }
  }

  [[nodiscard]] bool is_in(const Shape& shape) const {
    return std::ranges::any_of(batch_.symbols(), [&](const std::string& symbol) {
      return std::ranges::any_of(shape, [&](const Dim& d) { return d.symbols().contains(symbol); });
    });
  }

  [[nodiscard]] bool leads(const Shape& shape) const {
    return !shape.empty() && shape[0] == batch_ && !is_in(without(shape, {0}));
  }

  /// Whether an expanded value uses the batch only to index the operands that it leads.
  bool only_indexes(const Expr& value) {
    if (!seen_.insert(value.get()).second) return true;
    std::vector<Expr> parts = ir::children_of(value);
    if (const std::optional<ir::Read> read = ir::as_read(value)) {
      if (!read->from_buffer) return false;
      if (const Shape& shape = trace_.arguments.at(read->source).shape(); is_in(shape)) {
        if (!leads(shape) || !ir::same_index({read->index[0]}, {axis_var(0)})) return false;
        parts = without(read->index, {0});
      }
    } else if (parts.empty()) {
      const auto is_it = [&](const Expr& other) { return ir::same_index({value}, {other}); };
      return std::ranges::none_of(forbidden_, is_it);
    }
    return std::ranges::all_of(parts, [&](const Expr& part) { return only_indexes(part); });
  }

 private:
  const Trace& trace_;
  Dim batch_;
  Index forbidden_{axis_var(0)};
  std::set<const void*> seen_;
};

}  // namespace

bool is_batchwise(Trace& trace, const std::vector<Tensor>& results) {
  if (results[0].rank() == 0 || results[0].extent(0).is_constant()) return false;
  BatchUses uses(trace, results[0].extent(0));
  for (const Stage& stage : trace.stages) {
    const bool is_plain = stage.reduction ? !uses.is_in(stage.reduction->extents())
                                          : !stage.func.has_update_definition();
    if (!is_plain) return false;
  }
  // They are all kept, since their nodes are known by address.
  Index values;
  for (const Tensor& result : results) {
    if (!uses.leads(result.shape())) return false;
    values.push_back(expand_reductions(trace, result(axis_vars(result.rank()))));
  }
  return std::ranges::all_of(values, [&](const Expr& value) { return uses.only_indexes(value); });
}

}  // namespace fusewright
