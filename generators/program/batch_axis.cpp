#include <fusewright/generators/program/batch_axis.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/analysis/batchwise.h>
#include <fusewright/dsl/control.h>

namespace fusewright {
namespace {

/// The axis along which a tensor holds one whole item after another, if it has just one such.
std::optional<int> axis_of_items(const Shape& shape, const std::string& batch) {
  const Axes axes = axes_with(shape, batch);
  if (axes.size() != 1 || shape[axes[0]] != shape[axes[0]].substitute({{batch, 1}}) * batch)
    return std::nullopt;
  return axes[0];
}

/// In how many runs of its memory a slice of the items lies.
std::optional<Dim> runs_of(const Shape& shape, const std::string& batch) {
  const std::optional<int> axis = axis_of_items(shape, batch);
  return axis ? std::optional(product(only(shape, axis_range(0, *axis)))) : std::nullopt;
}

/// Whether a value is the same for all items, or else has them where its storage does. A view may
/// call a size by another name than its storage, which is what a loop slices.
bool can_be_sliced(Value value, const std::string& batch) {
  const Value stored = storage_of(value);
  if (axes_with(value.shape(), batch).empty()) return !has_items(stored.type(), batch);
  const std::optional<Dim> runs = runs_of(value.shape(), batch);
  return runs && runs == runs_of(stored.shape(), batch) &&
         bytes_of(value.type()) == bytes_of(stored.type());
}

/// Inside a kernel the batch may move to another axis, as it does where attention takes apart a
/// transposed product of queries, keys and values.
bool can_be_sliced(const Node& node, const std::string& batch) {
  if (!node.symbols().contains(batch) &&
      std::ranges::none_of(node.operands, [&](Value x) { return has_items(x.type(), batch); })) {
    return true;
  }
  const Shape& shape = node.types[0].shape;
  const std::optional<int> axis = axis_of_items(shape, batch);
  if (!axis || node.op->in_place) return false;
  return node.is_view() ? runs_of(shape, batch) == runs_of(node.operands[0].shape(), batch)
                        : std::ranges::count(node.access.batchwise, *axis) > 0;
}

bool holds_for_fewer(const Dim& nonnegative, const std::string& batch) {
  return (nonnegative - nonnegative.substitute({{batch, Dim(batch) + 1}})).is_nonnegative();
}

/// For each symbol of the first of a step's `results` that `least_items` accepts, how the step
/// slices its `operands` and those.
Plan::Batches find_batches(
    const Values& operands, const Values& results, const BufferOf& buffer_of,
    const std::function<std::optional<int>(const std::string& batch)>& least_items) {
  Plan::Batches batches;
  const Values values = joined(operands, results);
  for (const std::string& batch : bytes_of(results[0].type()).symbols()) {
    if (!std::ranges::all_of(values, [&](Value x) { return can_be_sliced(x, batch); })) continue;
    const std::optional<int> least = least_items(batch);
    if (!least) continue;
    Plan::Slicing& slicing = batches[batch] = {*least};
    for (const Value& value : values) {
      if (const Dim runs = runs_of(value.shape(), batch).value_or(1); runs != 1)
        slicing.interleaved[buffer_of(value)] = runs;
    }
  }
  return batches;
}

/// A loop's body chooses its variants, and checks its guards, by the sizes of its own slice. This
/// is the number of items from which on all slices come out alike.
std::optional<int> least_items_of(const Plan& body, const std::string& batch) {
  Shape conditions;
  for (const Guard& guard : body.guards) {
    if (!holds_for_fewer(guard.nonnegative, batch)) conditions.push_back(guard.nonnegative);
  }
  for (const Plan::Step& step : body.steps) {
    for (const Plan::Call& call : step.variants) conditions = joined(conditions, call.decisive);
  }
  constexpr int most = 128;
  for (int least = 1; least <= most; ++least) {
    const auto is_settled = [&](const Dim& condition) {
      const Dim later = condition.substitute({{batch, Dim(batch) + least}});
      return later == condition || later.is_nonnegative() || later.is_negative();
    };
    if (std::ranges::all_of(conditions, is_settled)) return least;
  }
  return std::nullopt;
}

}  // namespace

bool has_items(const TensorType& type, const std::string& batch) {
  return bytes_of(type).symbols().contains(batch);
}

Plan::Batches batches_of(const Group& group, const std::vector<GeneratedKernel>& variants,
                         const BufferOf& buffer_of) {
  return find_batches(group.inputs, group.outputs, buffer_of, [&](const std::string& batch) {
    const auto suits_fewer = [&](const GeneratedKernel& variant) {
      return variant.assumed && std::ranges::all_of(*variant.assumed, [&](const Dim& assumed) {
               return holds_for_fewer(assumed, batch);
             });
    };
    const bool fits =
        std::ranges::all_of(group.outputs, [&](Value x) { return has_items(x.type(), batch); }) &&
        std::ranges::all_of(variants, suits_fewer) &&
        std::ranges::all_of(group.nodes, [&](const Node* n) { return can_be_sliced(*n, batch); });
    return fits ? std::optional(1) : std::nullopt;
  });
}

Plan::Batches batches_of(const Plan::Step& loop, const BufferOf& buffer_of) {
  const Node& node = *loop.control;
  // The first result is the condition.
  const Values results = without(node.results(), {0});
  if (!loop.is_plain_loop() || results.empty()) return {};
  const Control& control = node.control.value();
  const Region& region = control.regions[0];
  const Plan& body = loop.regions[0];
  return find_batches(node.operands, results, buffer_of, [&](const std::string& batch) {
    const auto is_own = [&](const auto& size) {
      return size.first == batch ? size.second == batch : !size.second.symbols().contains(batch);
    };
    const auto is_batchwise = [&](const Plan::Step& step) {
      const auto takes_batch = [&](const Plan::Call& call) {
        return std::ranges::count(call.symbols, batch) > 0 ||
               std::ranges::any_of(call.buffers, [&](int buffer) {
                 return has_items(body.buffers[buffer].type, batch);
               });
      };
      return step.batches.contains(batch) || std::ranges::none_of(step.variants, takes_batch);
    };
    const bool fits = !control.trips.symbols().contains(batch) &&
                      std::ranges::all_of(region.sizes, is_own) &&
                      std::ranges::all_of(body.steps, is_batchwise) &&
                      std::ranges::all_of(region.body->outputs(), [&](const GraphOutput& output) {
                        return can_be_sliced(output.value, batch);
                      });
    return fits ? least_items_of(body, batch) : std::nullopt;
  });
}

}  // namespace fusewright
