// Rewrites that move no arithmetic, but clear the way for fusion.
#include <algorithm>

#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

/// A concat of concats along the same axis is one.
std::optional<Value> flatten_concat(Match& match) {
  const auto axis_of = [](Value value) {
    return is_op(value, "concat")
               ? normalize_axis(std::get<int64_t>(value.node().attrs.at("axis")), value.rank())
               : -1;
  };
  const int axis = axis_of(match.root);
  const std::vector<Value>& operands = match.root.node().operands;
  if (axis < 0 || std::ranges::count(operands, axis, axis_of) == 0) return std::nullopt;
  // An inner one that is repeated stays, or the number of parts could grow exponentially.
  std::vector<Value> parts;
  bool opened = false;
  for (const Value& operand : operands) {
    const bool opens = axis_of(operand) == axis && std::ranges::count(operands, operand) == 1;
    for (const Value& part : opens ? operand.node().operands : std::vector{operand}) {
      parts.push_back(match.keep(part));
    }
    opened |= opens;
  }
  return opened ? std::optional(concat(parts, axis)) : std::nullopt;
}

/// Whether `operand`, of an elementwise op, is still read in whole vectors under the shape of
/// `source`, and does not itself wait for that.
bool suits(Value operand, Value source) {
  const Value own = unbroadcast(operand);
  if (own == operand) {
    return storage_of(own).node().id <= source.node().id || own.node().op == nullptr ||
           own.node().only_reindexes();
  }
  const bool is_early = constant_under(own) || own.node().id < source.node().id;
  return is_early && (product(own.shape()) == 1 ||
                      (source.rank() > 0 && source.shape().back() == operand.shape().back()));
}

/// An elementwise op on a reshaped result is done before the reshape, where it can be an epilogue.
std::optional<Value> reshape_last(Match& match) {
  const Node& node = match.root.node();
  if (!node.is_view() &&
      (node.access.family != Family::elementwise || node.op->has_own_schedule())) {
    return std::nullopt;
  }
  std::vector<Value> operands;
  std::optional<Value> source;
  for (const Value& old : node.operands) {
    const Value operand = operands.emplace_back(match.keep(old));
    const Value stored = storage_of(operand);
    const Node& maker = stored.node();
    const bool computes =
        maker.is_operation() && !maker.only_reindexes() && maker.access.family != Family::gather;
    if (stored != operand && computes && (!source || *source < stored)) source = stored;
  }
  if (!source) return std::nullopt;
  if (node.is_view()) return reshape(*source, match.root.shape());
  if (!std::ranges::all_of(operands, [&](Value operand) { return suits(operand, *source); }) ||
      !is_elementwise_under(node, source->shape())) {
    return std::nullopt;
  }
  for (Value& operand : operands) operand = reshape(operand, source->shape());
  return reshape(source->graph().apply(*node.op, operands, node.attrs)[0], match.root.shape());
}

/// A softmax is done before a reshape that only flattens its rows, as converters of opsets write
/// it, or only regroups its matrices, as a mask for each window needs. It can then be part of
/// attention.
std::optional<Value> softmax_before_reshape(Match& match) {
  if (!is_op(match.root, "softmax")) return std::nullopt;
  const Value rows = match.keep(operand_of(match.root));
  const Value source = storage_of(rows);
  Attrs attrs = match.root.node().attrs;
  const auto keeps = [&](int axes) {
    return std::min(source.rank(), rows.rank()) >= axes &&
           std::equal(rows.shape().end() - axes, rows.shape().end(), source.shape().end() - axes);
  };
  if (source == rows || !keeps(source.rank() > rows.rank() ? 1 : 2) ||
      normalize_axis(std::get<int64_t>(attrs.at("axis")), rows.rank()) != rows.rank() - 1) {
    return std::nullopt;
  }
  attrs["axis"] = int64_t{-1};
  return reshape(call("softmax", {source}, attrs), rows.shape());
}

/// The extreme of a whole tensor does not depend on the order of its elements.
std::optional<Value> extreme_before_transpose(Match& match) {
  const bool is_max = is_op(match.root, "amax");
  if ((!is_max && !is_op(match.root, "amin")) || product(match.root.shape()) != 1)
    return std::nullopt;
  const Value source = storage_of(operand_of(match.root));
  if (!is_op(source, "transpose")) return std::nullopt;
  const Value x = match.keep(operand_of(source));
  return reshape(is_max ? amax(x) : amin(x), match.root.shape());
}

/// A bias by relative position looks up a short row for each pair of tokens, and then puts the
/// heads first. From the transposed table it comes in that order, so each head reads only its own.
std::optional<Value> transpose_table(Match& match) {
  constexpr int max_bytes = 1 << 16;
  if (!is_op(match.root, "transpose") || !is_op(operand_of(match.root), "gather"))
    return std::nullopt;
  const Node& lookup = operand_of(match.root).node();
  const Value table = lookup.operands[0];
  const int last = match.root.rank() - 1;
  const Axes order = joined(Axes{last}, axis_range(0, last));
  if (last < 2 || table.rank() != 2 || !table.node().constant ||
      table.node().constant->bytes() > max_bytes || attribute<int64_t>(lookup, "axis") != 0 ||
      attribute<Shape>(match.root.node(), "perm") != Shape(order.begin(), order.end())) {
    return std::nullopt;
  }
  Attrs attrs = lookup.attrs;
  attrs["axis"] = int64_t{1};
  return call("gather", {transpose(match.keep(table)), match.keep(lookup.operands[1])}, attrs);
}

/// Exporters give a mask an axis of queries by testing that their positions are at least 0. Without
/// that, attention sees that the mask depends on the keys alone.
std::optional<Value> drop_test_of_positions(Match& match) {
  if (!is_op(match.root, "greater_equal") || number_in(operand_of(match.root, 1)) != 0)
    return std::nullopt;
  const Value positions = unbroadcast(operand_of(match.root));
  if (!is_op(storage_of(positions), "arange")) return std::nullopt;
  match.keep(operand_of(match.root, 1));
  Graph& graph = match.keep(operand_of(match.root)).graph();
  return broadcast_to(scalar(graph, 1, DType::boolean), match.root.shape());
}

const bool rearrangement_rewrites =
    register_rewrite({"positions are not negative", Rewrite::exact, drop_test_of_positions}) &&
    register_rewrite({"transposed table", Rewrite::layout, transpose_table}) &&
    register_rewrite({"softmax of rows", Rewrite::exact, softmax_before_reshape}) &&
    register_rewrite({"softmax of matrices", Rewrite::layout, softmax_before_reshape}) &&
    register_rewrite({"extreme in any order", Rewrite::rounding, extreme_before_transpose}) &&
    register_rewrite({"single concat", Rewrite::exact, flatten_concat}) &&
    register_rewrite({"reshaped epilogue", Rewrite::layout, reshape_last});

}  // namespace
}  // namespace fusewright
