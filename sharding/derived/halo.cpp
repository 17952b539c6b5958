#include <fusewright/sharding/derived/halo.h>

#include <algorithm>
#include <ranges>

#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/sharding/derived/footprint.h>

namespace fusewright::sharding {
namespace {

/// A footprint of the elements of a result, at `position` along `axis`.
Footprint footprint_along(const Trace& trace, const Shape& shape, int axis, const Expr& position) {
  Footprint footprint(trace, position);
  for (const int other : without(axis_range(0, static_cast<int>(shape.size())), {axis}))
    footprint.ranges.emplace(axis_var(other).name(), Span{0, shape[other]});
  return footprint;
}

/// For each operand, if the results move through it.
std::vector<std::optional<Window>> windows_along(const Node& node, int axis) {
  Trace trace;
  std::vector<Tensor> operands;
  operands.reserve(node.operands.size());
  for (const Value& operand : node.operands) operands.push_back(trace.argument(operand.type()));
  Footprint footprint = footprint_along(trace, node.types[0].shape, axis, axis_var(axis));
  std::map<std::string, Window> found;
  for (const Tensor& result : trace.run(node, operands)) {
    if (!footprint.find_windows(footprint.expand(result(axis_vars(result.rank()))), found))
      return {};
  }
  std::vector<std::optional<Window>> windows(operands.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    if (found.contains(trace.buffers[i].name())) windows[i] = found[trace.buffers[i].name()];
  }
  return trace.checks.empty() ? windows : decltype(windows){};
}

std::optional<Choice> propose(const Node& node, int axis, int world) {
  const std::vector<std::optional<Window>> windows = windows_along(node, axis);
  const int64_t length = node.types[0].shape[axis].value();
  // A rank computes so many results before and after its own, to have all that those read.
  int64_t before = 0;
  int64_t after = 0;
  bool is_windowed = false;
  std::vector<int64_t> spare(windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    if (!windows[i]) continue;
    const auto [along, stride, least, most] = windows[i].value();
    const Dim& extent = node.operands[i].shape()[along];
    if (!extent.is_constant()) return std::nullopt;
    spare[i] = extent.value() - stride * length;
    before = std::max(before, (stride - 1 - least) / stride);
    after = std::max(after, (most - spare[i]) / stride);
    is_windowed |= least != 0 || most != 0;
  }
  const int64_t run = runtime::shard_extent(length, world, 0);
  if (!is_windowed || std::max(before, after) > run) return std::nullopt;

  Choice choice{Placements(windows.size()), Placements(node.types.size(), shard(axis)),
                Choice::halo, before};
  for (size_t i = 0; i < windows.size(); ++i) {
    if (!windows[i]) continue;
    const Window& window = windows[i].value();
    const auto scaled = [&](int64_t count) { return static_cast<int32_t>(window.stride * count); };
    Placement& input = choice.inputs[i];
    input = {Placement::halo, window.axis, scaled(run), scaled(before),
             static_cast<int32_t>(scaled(after) + spare[i])};
    const int64_t extent = node.operands[i].shape()[window.axis].value();
    if (input.before == 0 && input.after == 0 &&
        input.step == runtime::shard_extent(extent, world, 0)) {
      input = shard(window.axis);
    }
  }
  return choice;
}

/// Whether the op on the rank's operands is, term by term, the op on the whole.
bool holds_on(const Node& node, const Choice& choice, int world, int rank) try {
  Trace trace;
  std::vector<Tensor> parts;
  std::vector<Tensor> wholes;
  for (const Value& operand : node.operands) {
    const Placement& input = choice.inputs[parts.size()];
    const Shape& whole = operand.shape();
    const Shape shape = local_shape(whole, input, world, rank);
    if (input.is_run() && shape[input.index].value() <= 0) return false;
    const Tensor& part = parts.emplace_back(trace.argument({operand.dtype(), shape}));
    wholes.push_back(input.is_run() ? as_whole(part, whole, input.index,
                                               run_of(input, whole[input.index], world, rank).first)
                                    : part);
  }
  const int axis = choice.outputs[0].index;
  const Shape& shape = node.types[0].shape;
  const auto [start, count] = run_of(choice.outputs[0], shape[axis], world, rank);
  const auto describe = [&](const std::vector<Tensor>& operands, const Dim& first) {
    const Expr position = axis_var(axis) + Expr(first);
    Footprint footprint = footprint_along(trace, shape, axis, position);
    footprint.ranges.emplace(axis_var(axis).name(), Span{0, count});
    Index facts;
    for (const Tensor& result : trace.run(node, operands)) {
      require(without(result.shape(), {axis}) == without(shape, {axis}) &&
                  (result.extent(axis) - first - count).is_nonnegative(),
              "the rank lacks some of its results");
      const Expr value = footprint.expand(result(with(axis_vars(result.rank()), axis, position)));
      facts.push_back(ir::simplified_within(value, footprint.ranges));
    }
    for (const auto& [name, range] : footprint.ranges)
      facts = joined(facts, {range.first, range.last});
    return facts;
  };
  return count != 0 &&
         ir::same_index(describe(wholes, start), describe(parts, min(start, choice.reach)));
} catch (const Error&) {
  return false;
}

}  // namespace

std::vector<Choice> halo_choices(const Node& node, int world) {
  const Shape& shape = node.types[0].shape;
  const Family family = node.access.family;
  if ((family != Family::reindex && family != Family::reduction && family != Family::contraction) ||
      std::ranges::count(node.types, shape, &TensorType::shape) != std::ssize(node.types)) {
    return {};
  }
  std::vector<Choice> choices;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is_constant() || shape[axis].value() < world) continue;
    const std::optional<Choice> choice = propose(node, axis, world);
    const auto holds = [&](int rank) { return holds_on(node, choice.value(), world, rank); };
    if (choice && std::ranges::all_of(std::views::iota(0, world), holds))
      choices.push_back(*choice);
  }
  return choices;
}

}  // namespace fusewright::sharding
