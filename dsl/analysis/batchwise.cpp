#include <fusewright/dsl/analysis/batchwise.h>

#include <algorithm>
#include <functional>
#include <set>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

class BatchUses {
 public:
  BatchUses(Trace& trace, Dim batch, int axis)
      : trace_(trace), batch_(std::move(batch)), item_(axis_var(axis)), forbidden_{item_} {
    for (const std::string& symbol : batch_.symbols()) {
      if (std::ranges::count(trace.symbols, symbol) > 0) forbidden_.push_back(trace.symbol(symbol));
    }
  }

  /// Whether an expanded value uses the batch only to index the operands that have it.
  bool only_indexes(const Expr& value) {
    if (!seen_.insert(value.get()).second) return true;
    std::vector<Expr> parts = ir::children_of(value);
    if (const std::optional<ir::Read> read = ir::as_read(value)) {
      if (!read->from_buffer) return false;
      const Shape& shape = trace_.arguments.at(read->source).shape();
      if (const Axes own = axes_with(shape, batch_); !own.empty()) {
        if (only(shape, own) != Shape{batch_} || !ir::same_index(only(read->index, own), {item_}))
          return false;
        parts = without(read->index, own);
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
  Expr item_;
  Index forbidden_;
  std::set<const void*> seen_;
};

}  // namespace

Axes axes_with(const Shape& shape, const Dim& batch) {
  Axes axes = axis_range(0, static_cast<int>(shape.size()));
  std::erase_if(axes, [&](int axis) {
    return std::ranges::none_of(batch.symbols(), [&](const std::string& symbol) {
      return shape[axis].symbols().contains(symbol);
    });
  });
  return axes;
}

Axes batchwise_axes(Trace& trace, const std::vector<Tensor>& results) {
  const auto is_batch = [&](int axis) {
    const Dim batch = results[0].extent(axis);
    const auto has_it_once = [&](const Tensor& result) {
      return axes_with(result.shape(), batch) == Axes{axis} && result.extent(axis) == batch;
    };
    const auto is_plain = [&](const Stage& stage) {
      return stage.reduction ? axes_with(stage.reduction->extents(), batch).empty()
                             : !stage.func.has_update_definition();
    };
    return std::ranges::all_of(results, has_it_once) && std::ranges::all_of(trace.stages, is_plain);
  };
  Axes axes = axis_range(0, results[0].rank());
  std::erase_if(axes, std::not_fn(is_batch));
  if (axes.empty()) return axes;
  // They are all kept, since their nodes are known by address.
  Index values;
  for (const Tensor& result : results)
    values.push_back(expand_reductions(trace, result(axis_vars(result.rank()))));
  std::erase_if(axes, [&](int axis) {
    BatchUses uses(trace, results[0].extent(axis), axis);
    return !std::ranges::all_of(values,
                                [&](const Expr& value) { return uses.only_indexes(value); });
  });
  return axes;
}

}  // namespace fusewright
