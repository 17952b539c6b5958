#include <fusewright/sharding/planner/local.h>

#include <algorithm>
#include <limits>

#include <fusewright/ops/ops.h>

namespace fusewright::sharding {
namespace {

bool is_empty(const Shape& shape) { return product(shape) == 0; }

double identity_of(const Placement& placement) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  return placement.kind == Placement::max   ? -infinity
         : placement.kind == Placement::min ? infinity
                                            : 0;
}

std::vector<Value> run_op(Graph& graph, const Node& node, const Choice& choice,
                          const std::vector<Value>& operands, int world, int rank) {
  Attrs attrs = node.attrs;
  for (const Attribute& attribute : node.op->attributes()) {
    if (attribute.kind != Attribute::result_shape) continue;
    attrs[attribute.name] = local_shape(node.types[0].shape, choice.outputs[0], world, rank);
  }
  if (choice.method == Choice::plain) return graph.apply(*node.op, operands, attrs);
  if (choice.method == Choice::halo) {
    std::vector<Value> results = graph.apply(*node.op, operands, attrs);
    const int axis = choice.outputs[0].index;
    const auto [start, count] = run_of(choice.outputs[0], node.types[0].shape[axis], world, rank);
    for (Value& result : results) result = slice(result, axis, min(start, choice.reach), count);
    return results;
  }
  std::vector<Shard> shards;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Shape& whole = node.operands[i].shape();
    Shape& start = shards.emplace_back(operands[i], whole, Shape(whole.size(), 0)).start;
    const int axis = choice.inputs[i].index;
    if (choice.inputs[i].is_run()) start[axis] = runtime::shard_start(whole[axis], world, rank);
  }
  return {node.op->sharded(attrs, shards)};
}

}  // namespace

Value filled(Graph& graph, const TensorType& type, double value) {
  return broadcast_to(graph.constant(Array({type.dtype, {}}, {value})), type.shape);
}

std::vector<Value> add_local_inputs(Graph& graph, const Node& node, const Choice& choice, int world,
                                    int rank) {
  std::vector<Value> inputs;
  for (const Value& operand : node.operands) {
    const Shape shape = local_shape(operand.shape(), choice.inputs[inputs.size()], world, rank);
    inputs.push_back(graph.input(fmt::to_string(inputs.size()), {operand.dtype(), shape}));
  }
  return inputs;
}

std::vector<Value> apply_locally(Graph& graph, const Node& node, const Choice& choice,
                                 const std::vector<Value>& operands, int world, int rank) {
  std::vector<TensorType> types = node.types;
  bool gives_nothing = true;
  for (size_t i = 0; i < types.size(); ++i) {
    types[i].shape = local_shape(types[i].shape, choice.outputs[i], world, rank);
    gives_nothing &= is_empty(types[i].shape) && types[i] != node.types[i];
  }
  const auto identities = [&] {
    std::vector<Value> results;
    results.reserve(types.size());
    for (const TensorType& type : types)
      results.push_back(filled(graph, type, identity_of(choice.outputs[results.size()])));
    return results;
  };
  if (gives_nothing) return identities();

  std::vector<Value> results;
  try {
    results = run_op(graph, node, choice, operands, world, rank);
  } catch (const Error&) {
    // As in the simulation, an op that refuses an empty shard gives the reduction of nothing.
    if (std::ranges::none_of(operands, is_empty, &Value::shape) ||
        std::ranges::any_of(choice.inputs, &Placement::is_partial) ||
        !std::ranges::all_of(choice.outputs, &Placement::is_partial)) {
      throw;
    }
    return identities();
  }
  require(std::ranges::equal(results, types, {}, &Value::type),
          "{} gives {} on rank {}, but must give {}", node.describe(), results[0].type(), rank,
          types[0]);
  return results;
}

}  // namespace fusewright::sharding
