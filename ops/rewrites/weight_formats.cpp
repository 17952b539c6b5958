#include <fusewright/ops/rewrites/weight_formats.h>

#include <algorithm>
#include <cmath>
#include <map>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/nn.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

constexpr int block_size = 32;
constexpr int64_t min_elements = 1025;  // Constant folding would widen a smaller one again.

/// A matrix that a node reads, and the axis of it along which the node reads runs.
struct Use {
  int operand;
  int axis;
  bool is_lookup;
};

/// The operands of a sum of products, by the longest axis that is summed; and tables, by their
/// rows.
std::vector<Use> uses_in(const Node& node) {
  const bool multiplies =
      node.access.family == Family::contraction || node.access.has(AxisAccess::window);
  std::vector<Use> uses;
  for (const Access& access : node.access.accesses) {
    const Shape& shape = node.operands[access.operand].shape();
    const int rank = static_cast<int>(shape.size());
    if (rank < 2 || std::ranges::count(uses, access.operand, &Use::operand) > 0) continue;
    const auto length = [&](int axis) {
      return access.axes[axis].kind == AxisAccess::reduced ? typical_value(shape[axis]) : 0;
    };
    const int longest = std::ranges::max(axis_range(0, rank), {}, length);
    if (access.axes[0].kind == AxisAccess::data && access.axes.back().kind == AxisAccess::output) {
      uses.push_back({access.operand, rank - 1, true});
    } else if (multiplies && length(longest) > 0) {
      uses.push_back({access.operand, longest, false});
    }
  }
  return uses;
}

/// The axis of the operand of a transpose or a broadcast that becomes `axis`.
int axis_before(Value x, int axis) {
  if (!is_op(x, "transpose")) return axis - (x.rank() - operand_of(x).rank());
  const auto& order = std::get<Shape>(x.node().attrs.at("perm"));
  return order.empty() ? x.rank() - 1 - axis : normalize_axis(order[axis].value(), x.rank());
}

bool lies_within(const Array& weights, double limit) {
  bool within = true;
  for (int64_t i = 0; within && i < weights.size(); ++i)
    within = std::abs(weights.number(i)) <= limit;
  weights.unload();
  return within;
}

/// Symmetric levels, with a bf16 scale for each block along the last axis. Four bits spend their
/// lowest level on the block's extreme, whichever its sign.
Value through_levels(Value weights, int bits) {
  const int last = weights.rank() - 1;
  const Dim depth = weights.shape().back();
  const Dim blocks = ceil_div(depth, block_size);
  const Shape padded = with(weights.shape(), last, blocks * block_size);
  const Value wide = cast(weights, DType::f32);
  const Value values =
      reshape(pad(wide, {.after = with(Shape(last + 1), last, padded.back() - depth)},
                  scalar_like(wide, 0)),
              joined(with(padded, last, blocks), {block_size}));
  const Value high = amax(values, {-1}, true);
  const Value low = amin(values, {-1}, true);
  const Value extreme = where(greater(high, -low), high, low);
  const Value scales = cast(bits == 4 ? extreme / -8 : abs(extreme) / 127, DType::bf16);

  const Value zero_point = weights.graph().constant(bits == 4 ? Array(u8({}), {8}) : Array(i8({})));
  Value levels = reshape(round_to_levels(values / widen(scales), zero_point, bits), padded);
  if (bits == 4) {
    const auto every_other = [&](int first) {
      return slice(levels, last, first, padded.back() / 2, 2);
    };
    levels = unpack_bits(every_other(0) + every_other(1) * 16, 4, "excess");
  }
  return call("dequantize",
              {slice(levels, last, 0, depth), widen(reshape(scales, with(padded, last, blocks)))},
              {{"axis", last}, {"block_size", block_size}});
}

class Narrower {
 public:
  explicit Narrower(WeightFormat format) : format_(format) {}

  std::vector<Value> operator()(Graph& target, const Node& node, std::vector<Value> operands) {
    if (!node.is_operation() || node.pin) return {};
    bool changes = false;
    for (const Use& use : uses_in(node)) {
      const Value narrow = narrowed(operands[use.operand], use.axis);
      changes |= std::exchange(operands[use.operand], narrow) != narrow;
    }
    if (!changes) return {};
    return target.copy(node, operands);
  }

 private:
  Value narrowed(Value x, int axis) {
    const bool is_conversion = is_op(x, "cast") && is_float(x.dtype());
    if (is_op(x, "transpose") || is_op(x, "broadcast_to") || is_conversion) {
      const int before = axis_before(x, axis);
      const Value inner = before < 0 ? operand_of(x) : narrowed(operand_of(x), before);
      return inner == operand_of(x) ? x : x.graph().copy(x.node(), {inner})[0];
    }
    const std::optional<Array> weights = constant_under(x);
    if (!weights || !is_float(x.dtype()) || !is_constant(x.shape()) ||
        std::min(weights->size(), product(x.shape()).value()) < min_elements) {
      return x;
    }
    const bool has_blocks = format_ == WeightFormat::int8 || format_ == WeightFormat::int4;
    const auto [entry, is_new] = made_.try_emplace({x, has_blocks ? axis : 0}, x);
    if (is_new) entry->second = has_blocks ? quantized(x, *weights, axis) : rounded(x, *weights);
    return entry->second;
  }

  [[nodiscard]] Value rounded(Value x, const Array& weights) const {
    const DType dtype = format_ == WeightFormat::f16 ? DType::f16 : DType::bf16;
    const bool fits =
        size_of(x.dtype()) > 2 && lies_within(weights, dtype == DType::f16 ? 65504 : 0x1.fep127);
    return fits ? cast(cast(x, dtype), x.dtype()) : x;
  }

  [[nodiscard]] Value quantized(Value x, const Array& weights, int axis) const {
    if (x.shape()[axis].value() < block_size / 2 || !lies_within(weights, 0x1p127)) return x;
    const Value decoded =
        through_levels(moveaxis(x, axis, -1), format_ == WeightFormat::int4 ? 4 : 8);
    return moveaxis(cast(decoded, x.dtype()), -1, axis);
  }

  WeightFormat format_;
  std::map<std::pair<Value, int>, Value> made_;
};

/// Whether the same ops make them of the same constants. Importers build each use by itself.
bool are_same_constant(Value a, Value b, int depth = 0) {
  constexpr int max_depth = 12;
  const Node& first = a.node();
  const Node& second = b.node();
  if (a == b) return true;
  if (a.type() != b.type() || first.op != second.op || first.attrs != second.attrs ||
      depth > max_depth)
    return false;
  if (first.op == nullptr) {
    return first.constant && second.constant &&
           first.constant->identity() == second.constant->identity();
  }
  return std::ranges::equal(first.operands, second.operands,
                            [&](Value x, Value y) { return are_same_constant(x, y, depth + 1); });
}

/// The matrices whose rows are the columns of a product, and whether that quantizes its lhs.
std::vector<std::pair<Value, bool>> transposed_weights(const Graph& graph) {
  const std::vector<bool> is_constant = constant_nodes(graph);
  std::vector<std::pair<Value, bool>> found;
  for (const Node& node : graph.nodes()) {
    if (node.op == nullptr || node.access.family != Family::contraction) continue;
    for (auto [operand, axis, is_lookup] : uses_in(node)) {
      Value x = node.operands[operand];
      for (; axis >= 0 && (is_op(x, "transpose") || is_op(x, "broadcast_to")); x = operand_of(x))
        axis = axis_before(x, axis);
      if (operand > 0 && x.rank() == 2 && axis == 1 && is_constant[x.node().id] &&
          is_float(x.dtype()))
        found.emplace_back(x, node.access.precision == Precision::int8);
    }
  }
  return found;
}

}  // namespace

Graph with_weight_format(const Graph& graph, WeightFormat format) {
  const auto regions = [&](const Graph& body) { return with_weight_format(body, format); };
  return lower(
      rewrite(graph, {.level = Graph::Level::mid, .rule = Narrower(format), .regions = regions}));
}

Graph with_tied_tables(const Graph& graph) {
  const auto weights = transposed_weights(graph);
  const auto rule = [&](Graph& target, const Node& node, std::vector<Value> operands) {
    bool changes = false;
    for (const Use& use : node.op == nullptr || node.pin ? std::vector<Use>{} : uses_in(node)) {
      if (!use.is_lookup) continue;
      const auto tied = std::ranges::find_if(weights, [&](const auto& each) {
        return are_same_constant(each.first, node.operands[use.operand]);
      });
      if (tied == weights.end()) continue;
      Value& table = operands[use.operand];
      const std::string label = table.label();
      table = call("tied_table", {table}, {{"quantizing", tied->second ? 1 : 0}});
      target.set_label(table, label);
      changes = true;
    }
    return changes ? target.copy(node, operands) : std::vector<Value>{};
  };
  return rewrite(graph, {.level = Graph::Level::mid, .rule = rule, .regions = with_tied_tables});
}

}  // namespace fusewright
