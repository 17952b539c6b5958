#include <fusewright/fusion/fold_constants.h>

#include <algorithm>
#include <ranges>
#include <set>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/fusion/nest.h>

namespace fusewright {
namespace {

constexpr int64_t small_bytes = 1 << 12;
constexpr int64_t modest_bytes = 1 << 20;

bool is_broadcast(const Node& node) {
  return node.only_reindexes() && node.operands.size() == 1 &&
         typical_value(product(node.types[0].shape)) >
             typical_value(product(node.operands[0].shape()));
}

/// For each node, whether an elementwise op reads each of its elements several times.
std::vector<bool> find_repeated(const Graph& graph) {
  std::vector<bool> is_read(graph.nodes().size());
  std::vector<bool> repeated(graph.nodes().size());
  for (const Node& node : std::views::reverse(graph.nodes())) {
    if (!node.is_operation()) continue;
    const bool passes_on = node.only_reindexes() && is_read[node.id];
    for (const Value& operand : node.operands) {
      const int id = operand.node().id;
      if (passes_on || (!node.only_reindexes() && node.access.family == Family::elementwise))
        is_read[id] = true;
      if (passes_on && (repeated[node.id] || is_broadcast(node))) repeated[id] = true;
    }
  }
  return repeated;
}

/// What lies behind a node's result.
struct Facts {
  bool computed = false;
  int64_t source_bytes = 0;
  bool has_positions = false;  // It comes from an op that has no operands, such as a range.
  bool has_tensors = false;    // It comes from a constant of several elements, or from an anchor.
  bool is_narrow = false;      // It comes from numbers of at most 16 bits.
  bool is_reordered = false;   // It comes through a transpose, or the like.
};

std::vector<Facts> find_facts(const Graph& graph) {
  std::vector<Facts> facts(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    Facts& own = facts[node.id];
    own.computed = node.op != nullptr && !node.only_reindexes();
    own.is_reordered = node.only_reindexes() && !node.is_view() && node.operands.size() == 1 &&
                       product(node.types[0].shape) == product(node.operands[0].shape());
    if (node.constant) own.source_bytes = static_cast<int64_t>(node.constant->bytes());
    own.has_positions =
        node.is_operation() && node.operands.empty() && product(node.types[0].shape) != 1;
    own.has_tensors =
        node.constant ? node.constant->size() != 1 : node.op != nullptr && is_anchor(node);
    for (const Value& operand : node.operands) {
      const Facts& theirs = facts[operand.node().id];
      own.is_narrow |= theirs.is_narrow;
      own.is_reordered |= theirs.is_reordered;
      own.computed |= theirs.computed;
      own.has_positions |= theirs.has_positions;
      own.has_tensors |= theirs.has_tensors;
      own.source_bytes = std::max(own.source_bytes, theirs.source_bytes);
    }
    const Dim bytes = node.types.empty() ? 0 : bytes_of(node.types[0]);
    const bool has_narrow_type = node.types.size() == 1 && size_of(node.types[0].dtype) <= 2 &&
                                 node.types[0].dtype != DType::boolean;
    own.is_narrow |= has_narrow_type;
    // Lookups are slow, and those of a bias by relative position are not much larger than their
    // ids.
    const auto is_kept_or_folded = [&](Value operand) {
      const int64_t most = std::max(facts[operand.node().id].source_bytes, small_bytes);
      return (most - bytes_of(operand.type())).is_nonnegative();
    };
    if (node.op != nullptr && node.access.family == Family::gather && bytes.is_constant() &&
        bytes.value() <= modest_bytes && std::ranges::all_of(node.operands, is_kept_or_folded)) {
      own.source_bytes = std::max(own.source_bytes, bytes.value());
    }
    // What has been narrowed or quantized is not to be widened again, whole or in slices. A mask is
    // no such thing.
    if (node.op != nullptr && !node.is_view() && bytes.is_constant() && has_narrow_type) {
      own.source_bytes = std::min(own.source_bytes, bytes.value());
    }
  }
  return facts;
}

std::vector<Value> foldable_values(const Graph& graph) {
  const std::vector<Facts> facts = find_facts(graph);
  const std::vector<bool> repeated = find_repeated(graph);
  const std::vector<bool> constant = constant_nodes(graph);
  std::vector<bool> visited(graph.nodes().size());
  std::set<Value> chosen;
  std::vector<const Node*> open;
  for (const GraphOutput& output : graph.outputs()) open.push_back(&output.value.node());
  while (!open.empty()) {
    const Node& node = *open.back();
    open.pop_back();
    if (visited[node.id]) continue;
    visited[node.id] = true;
    const auto [computed, source_bytes, has_positions, has_tensors, is_narrow, is_reordered] =
        facts[node.id];
    // Arithmetic on positions stays a formula, so that a schedule can see which blocks a mask rules
    // out.
    const bool is_formula = has_positions && !has_tensors && !is_float(node.types[0].dtype);
    // So much room is worth it for a mask or a bias that every head would work out or gather again.
    const bool repays = repeated[node.id] && has_tensors && !is_narrow && constant[node.id] &&
                        (computed || is_reordered) && !is_broadcast(node) &&
                        bytes_of(node.types[0]).value() <= modest_bytes;
    const int64_t limit = std::max(source_bytes, small_bytes);
    if (repays || (constant[node.id] && computed && !is_formula &&
                   bytes_of(node.types[0]).value() <= limit)) {
      for (const Value& result : node.results()) chosen.insert(result);
    } else {
      for (const Node* earlier : node.prerequisites()) open.push_back(earlier);
    }
  }
  return {chosen.begin(), chosen.end()};
}

}  // namespace

Graph fold_constants(const Graph& graph, const Evaluate& evaluate) {
  const std::vector<Value> values = foldable_values(graph);
  const auto arrays = values.empty() ? std::vector<Array>{} : evaluate(extract(graph, values));
  const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& /*operands*/) {
    std::vector<Value> results;
    for (const Value& value : node.results()) {
      const auto found = std::ranges::lower_bound(values, value);
      if (found == values.end() || *found != value) break;
      results.push_back(target.constant(arrays[found - values.begin()], value.label()));
    }
    return results;
  };
  const auto regions = [&](const Graph& body) {
    try {
      return fold_constants(body, evaluate);
    } catch (const Error&) {
      return lower(body);  // A bad id among its constants is a fault only if the region runs.
    }
  };
  Graph folded = rewrite(graph, {.level = Graph::Level::mid, .rule = rule, .regions = regions});
  // The second pass drops the nodes that the first made dead.
  return values.empty() ? std::move(folded) : lower(folded);
}

}  // namespace fusewright
