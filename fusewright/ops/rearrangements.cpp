// Rewrites that move no arithmetic, but clear the way for fusion.
#include <algorithm>

#include <fusewright/dsl/halide_ir.h>
#include <fusewright/dsl/trace.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/pieces.h>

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

/// Whether the op computes the same under another shape. One that reads each element in its own
/// place may still use positions, extents or axes.
bool ignores_shape(const Node& node, const Shape& other) try {
  Trace trace;
  std::vector<Expr> elements;
  elements.reserve(node.operands.size());
  for (const Value& operand : node.operands)
    elements.emplace_back(Halide::Param<>(halide_type(operand.dtype())));
  const auto value_under = [&](const Shape& shape, const Halide::Var& position) {
    std::vector<Tensor> operands;
    operands.reserve(elements.size());
    for (const Expr& element : elements)
      operands.push_back(compute("x", shape, [&](const Index&) { return element; }));
    return ir::expand(trace.run(node, operands)[0](Index(shape.size(), position)));
  };
  return ir::same_value(value_under(node.types[0].shape, Halide::Var("here")),
                        value_under(other, Halide::Var("there")), {});
} catch (const Error&) {
  return false;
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
    const bool computes = maker.op != nullptr && !maker.control && !maker.only_reindexes() &&
                          maker.access.family != Family::gather;
    if (stored != operand && computes && (!source || *source < stored)) source = stored;
  }
  if (!source) return std::nullopt;
  if (node.is_view()) return reshape(*source, match.root.shape());
  if (!std::ranges::all_of(operands, [&](Value operand) { return suits(operand, *source); }) ||
      !ignores_shape(node, source->shape())) {
    return std::nullopt;
  }
  for (Value& operand : operands) operand = reshape(operand, source->shape());
  return reshape(source->graph().apply(*node.op, operands, node.attrs)[0], match.root.shape());
}

const bool registered = register_rewrite({"single concat", Rewrite::exact, flatten_concat}) &&
                        register_rewrite({"reshaped epilogue", Rewrite::layout, reshape_last});

}  // namespace
}  // namespace fusewright
