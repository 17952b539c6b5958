#include <fusewright/generators/checking/sample_inputs.h>

#include <algorithm>
#include <numeric>

#include <fusewright/dsl/lower.h>
#include <fusewright/dsl/rewrite.h>

#include <fusewright/generators/session.h>

namespace fusewright {
namespace {

constexpr int64_t default_extent = 4;

Array any_values(const TensorType& type, Random& random) {
  Array array(type);
  std::uniform_real_distribution<double> real(-1, 1);
  std::uniform_int_distribution<int64_t> whole(
      kind_of(type.dtype) == DTypeKind::signed_integer ? -9 : 0,
      type.dtype == DType::boolean ? 1 : 9);
  for (int64_t i = 0; i < array.size(); ++i) {
    is_float(type.dtype) ? array.set_number(i, real(random)) : array.set_integer(i, whole(random));
  }
  return array;
}

/// An operand that takes only some values, and a draw of them.
struct Demand {
  Value operand;
  Array values;
};

std::vector<Demand> demands_of(const Graph& graph, Random& random) {
  std::vector<Demand> demands;
  for (const Node& node : graph.nodes()) {
    if (node.op == nullptr || !node.op->draw) continue;
    std::vector<TensorType> types;
    std::ranges::transform(node.operands, std::back_inserter(types), &Value::type);
    // A size that depends on data is not known yet, so the draw counts on little.
    for (TensorType& type : types) {
      for (Dim& extent : type.shape) extent = static_cast<int64_t>(typical_value(extent, 1));
    }
    for (int i = 0; i < std::ssize(types); ++i) {
      if (auto values = node.op->draw(node.attrs, i, types, random)) {
        demands.push_back({node.operands[i], std::move(*values)});
      }
    }
  }
  return demands;
}

/// The nodes, last first, that move or convert the elements of `input` to make `value`; or nothing
/// if `value` is more than that.
std::optional<std::vector<const Node*>> path_from(Value input, Value value) {
  std::vector<const Node*> path;
  for (; value != input; value = value.node().operands[0]) {
    const Node& node = value.node();
    if (node.op == nullptr || node.operands.size() != 1 || !is_constant(value.shape()))
      return std::nullopt;
    const bool converts = node.op->conversion;
    if (!node.only_reindexes() && !converts) return std::nullopt;
    if (!converts) path.push_back(&node);
  }
  return path;
}

/// For each demand, the position in `input` of each of its elements, found by sending the positions
/// themselves down the same path.
std::vector<Array> trace_positions(Value input, const std::vector<Demand>& demands) {
  Graph graph;
  const Value start = graph.input("positions", i64(input.shape()));
  for (const Demand& demand : demands) {
    Value value = start;
    std::vector<const Node*> path = path_from(input, demand.operand).value();
    std::ranges::reverse(path);
    for (const Node* node : path) value = graph.apply(*node->op, {value}, node->attrs)[0];
    graph.output("moved", value);
  }
  Array positions(start.type());
  std::iota(static_cast<int64_t*>(positions.data()),
            static_cast<int64_t*>(positions.data()) + positions.size(), 0);
  return Session(compile(graph, {.isas = {Isa::baseline}})).run({{"positions", positions}});
}

Array sample(Value input, std::vector<Demand> demands, Random& random) {
  std::erase_if(demands, [&](const Demand& demand) {
    return !needed_by(input.graph(), {demand.operand})[input.node().id];
  });
  if (demands.empty() || is_float(input.dtype())) return any_values(input.type(), random);
  // Through arithmetic the valid values are unknown, and zero is the likeliest.
  Array array(input.type());
  if (!std::ranges::all_of(
          demands, [&](const Demand& d) { return path_from(input, d.operand).has_value(); })) {
    return array;
  }
  // An id that several tables take must suit the smallest.
  const std::vector<Array> positions = trace_positions(input, demands);
  std::vector<bool> drawn(array.size());
  const int64_t largest = size_of(input.dtype()) < 4 ? INT8_MAX : INT32_MAX;
  for (size_t d = 0; d < demands.size(); ++d) {
    for (int64_t i = 0; i < positions[d].size(); ++i) {
      const int64_t at = positions[d].integer(i);
      const int64_t value = std::min(demands[d].values.integer(i), largest);
      array.set_integer(at, drawn[at] ? std::min(value, array.integer(at)) : value);
      drawn[at] = true;
    }
  }
  return array;
}

}  // namespace

Feed sample_inputs(const Graph& graph, Feed given, const Dim::Bindings& dims, uint64_t seed) {
  Dim::Bindings sizes = bind_symbols(signature_of(graph), given, dims);
  if (given.size() == graph.inputs().size()) return given;
  for (const std::string& symbol : graph.symbols()) sizes.emplace(symbol, default_extent);
  const Graph fixed = lower(graph, sizes);
  Random random(seed);
  const std::vector<Demand> demands = demands_of(fixed, random);
  for (const Value& input : fixed.inputs()) {
    if (!given.contains(input.label())) {
      given.emplace(input.label(), sample(input, demands, random));
    }
  }
  return given;
}

}  // namespace fusewright
