#include <fusewright/ops/rewrites/early_slices.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/ops/ops.h>
#include <fusewright/ops/rewrites/pieces.h>

namespace fusewright {
namespace {

/// Some positions along the axis before the last.
struct RowSlice {
  Dim start, count;
  int64_t step;
  bool operator==(const RowSlice&) const = default;

  [[nodiscard]] Shape shape_of(Value x) const { return with(x.shape(), x.rank() - 2, count); }

  [[nodiscard]] Value of(Value x) const {
    const Value source = unbroadcast(x);
    if (source.rank() < 2 || (source != x && source.shape()[source.rank() - 2] == 1))
      return broadcast_to(source, shape_of(x));
    return slice(x, -2, start, count, step);
  }
};

/// What the node takes, if it is a slice of rows that can be placed anywhere in its graph.
std::optional<RowSlice> as_row_slice(const Node& node) {
  if (!node.is_operation() || node.pin || !is_op(Value(node, 0), "slice")) return std::nullopt;
  const int rank = node.types[0].rank();
  const auto& range = std::get<Shape>(node.attrs.at("range"));
  const auto awaits_data = [&](const Dim& dim) { return !node.graph->definers(dim).empty(); };
  if (normalize_axis(std::get<int64_t>(node.attrs.at("axis")), rank) != rank - 2 ||
      std::ranges::any_of(range, awaits_data)) {
    return std::nullopt;
  }
  return RowSlice{range[0], range[1], std::get<int64_t>(node.attrs.at("step"))};
}

bool is_product(Value value) {
  return is_op(value, "batch_matmul") || is_op(value, "quantizing_batch_matmul");
}

/// If each row of the node's result comes from the same row of its first few operands, and from no
/// other: how many those are. Otherwise 0.
size_t operands_by_row(const Node& node, const RowSlice& rows) {
  const Value result(node, 0);
  if (node.pin) return 0;
  if (is_product(result)) return 1;
  if (is_op(result, "layer_norm") || is_op(result, "rms_norm")) {
    const auto is_vector = [](Value operand) { return operand.rank() <= 1; };
    const int axis = normalize_axis(std::get<int64_t>(node.attrs.at("axis")), result.rank());
    return axis == result.rank() - 1 && std::ranges::all_of(without(node.operands, {0}), is_vector);
  }
  return node.types.size() == 1 && !node.is_view() &&
                 is_elementwise_under(node, rows.shape_of(result))
             ? node.operands.size()
             : 0;
}

class EarlySlices {
 public:
  explicit EarlySlices(const Graph& graph) {
    // What the users of each node have asked of it so far. Nothing stands for all its rows.
    std::map<const Node*, std::optional<RowSlice>> asked;
    const auto ask = [&](Value value, const std::optional<RowSlice>& rows) {
      std::optional<RowSlice>& known = asked.try_emplace(&value.node(), rows).first->second;
      if (known != rows || value.index() != 0) known.reset();
    };
    const std::vector<bool> is_constant = constant_nodes(graph);
    for (const GraphOutput& output : graph.outputs()) ask(output.value, std::nullopt);
    for (const Node& node : std::views::reverse(graph.nodes())) {
      std::optional<RowSlice> rows = as_row_slice(node);
      size_t count = rows ? 1 : 0;
      // A product of activations may be part of attention, which a slice would cut in two.
      const bool stops =
          !node.is_operation() ||
          (is_product(Value(node, 0)) && !is_constant[unbroadcast(node.operands[1]).node().id]);
      if (const std::optional<RowSlice> wanted = asked[&node]; wanted && !rows && !stops) {
        rows = wanted;
        count = operands_by_row(node, *rows);
        if (count > 0) shortened_.emplace(&node, std::pair(*rows, count));
      }
      for (size_t i = 0; i < node.operands.size(); ++i)
        ask(node.operands[i], i < count ? rows : std::nullopt);
    }
    // Without a product, fusion spares the other rows anyway.
    for (const Node& node : graph.nodes()) {
      const auto spares = [&](Value operand) { return spare_products_.contains(&operand.node()); };
      if (shortened_.contains(&node) &&
          (is_product(Value(node, 0)) || std::ranges::any_of(node.operands, spares))) {
        spare_products_.insert(&node);
      }
    }
  }

  [[nodiscard]] bool gains() const { return !spare_products_.empty(); }

  /// A node that is shortened stays as it was too, and is dropped once it is seen to be dead.
  std::vector<Value> operator()(Graph& target, const Node& node, std::vector<Value> operands) {
    if (as_row_slice(node) && spare_products_.contains(&node.operands[0].node()))
      return {short_values_.at(node.operands[0])};
    const auto found = shortened_.find(&node);
    if (found == shortened_.end()) return {};
    const auto& [rows, count] = found->second;
    for (size_t i = 0; i < count; ++i) {
      const auto known = short_values_.find(node.operands[i]);
      operands[i] = known != short_values_.end() ? known->second : rows.of(operands[i]);
    }
    const size_t first_new = target.nodes().size();
    short_values_.emplace(Value(node, 0), target.apply(*node.op, operands, node.attrs)[0]);
    target.annotate(first_new, node.absorbed, std::nullopt);
    return {};
  }

 private:
  std::map<const Node*, std::pair<RowSlice, size_t>> shortened_;  // with its `operands_by_row`
  std::set<const Node*> spare_products_;
  std::map<Value, Value> short_values_;
};

}  // namespace

Graph with_early_slices(const Graph& graph) {
  const EarlySlices rule(graph);
  if (!rule.gains()) return rewrite(graph, {.level = Graph::Level::mid});
  return lower(rewrite(graph, {.level = Graph::Level::mid, .rule = rule}));
}

}  // namespace fusewright
