#include <fusewright/fusion/cost.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include <fusewright/dsl/rewrite.h>
#include <fusewright/fusion/nest.h>

namespace fusewright {
namespace {

constexpr MachineCosts cpu_costs{1024, 0.25, 0.25, 64, 0, 0, 16};
constexpr MachineCosts gpu_costs{5e6, 0.1, 0.01, 128, 128, 1, 0};
constexpr int lookup_operations = 8;
constexpr int division_operations = 100;  // No vector instruction divides integers.

/// How often a group evaluates the elements of one value.
struct Demand {
  double in_step = 0;  // Reads in one sweep share their evaluations,
  double apart = 0;    // and others add up.
  double touched = 0;  // The elements that are read at all. Reading one again hits the cache.
  int innermost = -1;  // The axis that the innermost loop runs along. A transpose moves it.
  [[nodiscard]] double total() const { return in_step + apart; }
};

/// The last of the operand's axes that changes along `axis` of the result, which is -1 for its
/// last.
std::optional<int> axis_along(const Node& node, const Access& access, int axis = -1) {
  if (axis < 0) axis += node.types[access.result].rank();
  for (int own = static_cast<int>(access.axes.size()) - 1; own >= 0; --own) {
    if (std::ranges::count(access.axes[own].axes, axis) > 0) return own;
  }
  return std::nullopt;
}

double row_length(Value value, int axis) {
  const Shape& shape = value.shape();
  return shape.empty() ? 1 : std::max(typical_value(axis < 0 ? shape.back() : shape[axis]), 1.0);
}

/// Whether a view finds its place on that axis of its operand by a division by a symbolic size.
bool divides_by_symbol(const Node& node, int axis, const Access& access) {
  const std::vector<AxisAccess>& axes = access.axes;
  return node.is_view() && !node.operands[0].shape()[axis].is_constant() && axis > 0 &&
         axes[axis].kind == AxisAccess::reindexed && axes[axis - 1].axes == axes[axis].axes;
}

/// Whether a step along `axis` of an operand in memory leaves its cache line, and a tile would have
/// done better.
bool reads_across_rows(const Group& group, Value operand, const Access& access, int axis) {
  constexpr int least_side = 16;
  const Shape& shape = operand.shape();
  const Dim stride = product(without(shape, axis_range(0, axis + 1)));
  return access.axes[axis].kind == AxisAccess::output &&
         access.axes.back().kind == AxisAccess::output &&
         std::min(typical_value(shape[axis]), typical_value(stride)) >= least_side &&
         std::ranges::count(group.inputs, operand) > 0;
}

/// Looking up a whole row costs no more than loading it.
bool looks_up_elements(const Node& node) {
  return std::ranges::any_of(node.access.accesses, [](const Access& access) {
    return !access.axes.empty() && access.axes.back().kind == AxisAccess::data;
  });
}

/// The default schedule computes such an operand's row once, and keeps it for all its passes.
bool keeps_row(const Node& node, const Access& access) {
  const std::optional<Rows>& rows = node.access.rows;
  return node.access.family == Family::reduction && !node.op->schedule && rows &&
         node.operands[access.operand].shape() == rows->shape &&
         std::ranges::count(rows->axes, std::ssize(rows->shape) - 1) > 0;
}

/// Whether it combines a tensor with one number.
bool takes_a_scalar(const Node& node) {
  return node.operands.size() == 2 && std::ranges::any_of(node.operands, [](Value operand) {
           while (is_free(operand.node()) && !operand.node().operands.empty())
             operand = operand.node().operands[0];
           return product(operand.shape()) == 1;
         });
}

/// What every symbol is taken to be. The strides of a speech model would leave nothing of the
/// usual.
int typical_symbol(const Graph& graph) {
  constexpr int least_extent = 2;
  constexpr int most = 1 << 14;
  int value = typical_extent;
  for (const Node& node : graph.nodes()) {
    if (node.types.empty()) continue;
    for (const Dim& extent : node.types[0].shape) {
      while (typical_value(extent, value) < least_extent &&
             typical_value(extent, most) >= least_extent)
        value *= 2;
    }
  }
  return value;
}

NodeSet anchors_of(const Group& group) {
  NodeSet anchors;
  for (const Node* node : group.nodes) {
    if (is_anchor(*node)) anchors.insert(node);
  }
  return anchors;
}

}  // namespace

CostModel::CostModel(const Graph& graph, const std::optional<Gpu>& gpu)
    : machine_(gpu ? gpu_costs : cpu_costs), is_constant_(constant_nodes(graph)) {
  const int each_symbol = typical_symbol(graph);
  for (const Node& node : graph.nodes()) {
    Sizes& sizes = sizes_.emplace_back();
    for (const TensorType& type : node.types) {
      double count = 1;
      for (const Dim& extent : type.shape)
        count *= std::max(typical_value(extent, each_symbol), 0.0);
      sizes.elements.push_back(count);
    }
    sizes.terms = std::max(typical_value(node.access.terms, each_symbol), 0.0);
  }
}

double CostModel::elements(Value value) const {
  return sizes_[value.node().id].elements[value.index()];
}

/// How many elements of the operand an anchor's schedule evaluates for one access.
double CostModel::reads(const Group& group, const Node& node, const Access& access) const {
  const double size = elements(node.operands[access.operand]);
  const double terms = sizes_[node.id].terms;
  // A CPU stages what a window slides over, and a GPU computes it for each tap.
  const bool is_staged = node.access.has(AxisAccess::window) && machine_.shared_rows == 0;
  if (!access.repeats || is_staged || keeps_row(node, access)) return size;
  if (node.access.family != Family::contraction) return std::max(terms, size);
  if (axis_along(node, access)) {
    const bool is_packed = machine_.shared_rows == 0 || group.nest == Nest::attention ||
                           is_constant_[node.operands[access.operand].node().id];
    return is_packed ? size : std::max(size, terms / machine_.shared_rows);
  }
  return group.nest == Nest::attention ? size : std::max(size, terms / machine_.shared_columns);
}

double CostModel::arithmetic(const Node& node, double evaluations) const {
  if (node.access.family == Family::contraction)
    return sizes_[node.id].terms * machine_.multiply_add;
  const int lookup = looks_up_elements(node) ? lookup_operations : 0;
  return (node.access.cost + lookup) * machine_.operation *
         (is_anchor(node) ? sizes_[node.id].terms : evaluations);
}

/// An operand that is only moved or padded is copied asynchronously. Any other goes through
/// registers, and each K block then waits for its loads.
double CostModel::prologue_time(const Group& group) const {
  constexpr double wait_for_each_k = 8000;
  if (machine_.prologue == 0) return 0;
  // Flash attention moves a scale from its operands to the scores, and loads its queries only once.
  const bool is_attention = group.nest == Nest::attention;
  NodeSet computed;
  for (const Node* node : group.nodes) {
    const bool computes = is_pointwise(*node) || (node->access.cost > 1 && !is_anchor(*node));
    if (computes && !is_constant_[node->id] && !(is_attention && takes_a_scalar(*node)))
      computed.insert(node);
  }
  computed.merge(downstream(group, computed));
  double time = 0;
  for (const Node* node : group.nodes) {
    const auto is_computed = [&](Value operand) { return computed.contains(&operand.node()); };
    if (node->access.family != Family::contraction ||
        std::none_of(node->operands.begin() + (is_attention ? 1 : 0), node->operands.end(),
                     is_computed)) {
      continue;
    }
    const Sizes& sizes = sizes_[node->id];
    const double depth = sizes.terms / std::max(sizes.elements[0], 1.0);
    time += machine_.prologue * (sizes.terms * machine_.multiply_add + depth * wait_for_each_k);
  }
  return time;
}

Cost CostModel::operator()(const Group& group) const {
  if (group.nodes.empty() || group.anchor->control) return {};
  Cost cost{machine_.launch * static_cast<double>(group.outputs_by_shape().size())};
  cost.time += prologue_time(group);
  std::map<Value, Demand> demands;
  for (const Value& output : group.outputs) {
    demands[output] = {elements(output), 0, elements(output)};
    cost.time += elements(output) * size_of(output.dtype());
  }
  const NodeSet after_anchors = downstream(group, anchors_of(group));
  // In an address, a quotient and its remainder cancel. Padding or a join needs each by itself.
  const auto is_moved_here = [&](Value x) {
    const Node& maker = storage_of(x).node();
    return !is_pointwise(maker) && !is_anchor(maker) && std::ranges::count(group.nodes, &maker) > 0;
  };
  const bool joins = group.has(Family::join);
  double worst = 0;
  for (const Node* node : std::views::reverse(group.nodes)) {
    const double size = sizes_[node->id].elements[0];
    double evaluations = 0;
    double touched = 0;
    for (const Value& result : node->results()) {
      evaluations = std::max(evaluations, demands[result].total());
      touched = std::max(touched, std::min(demands[result].touched, size));
    }
    // What follows an anchor is computed once, in its tile or for its row.
    const bool by_row = after_anchors.contains(node);
    if (by_row || is_anchor(*node)) evaluations = size;
    cost.time += arithmetic(*node, evaluations);
    const double waste = std::max(arithmetic(*node, evaluations) - arithmetic(*node, size), 0.0);
    cost.waste += waste;
    if (waste > worst) {
      worst = waste;
      cost.repeated = node;
      cost.repeats = evaluations / size;
    }
    for (const Access& access : node->access.accesses) {
      const Value operand = node->operands[access.operand];
      Demand& demand = demands[operand];
      double count = is_anchor(*node) ? reads(group, *node, access) : elements(operand);
      if (!is_anchor(*node) && !by_row) {
        const Value result(*node, access.result);
        const int innermost = demands[result].innermost;
        const std::optional<int> along = axis_along(*node, access, innermost);
        // What does not change along the innermost loop is hoisted out of it.
        count = along ? evaluations : evaluations / row_length(result, innermost);
        if (along && divides_by_symbol(*node, *along, access) && is_moved_here(operand))
          cost.time += count * division_operations * machine_.operation;
        if (along && joins && reads_across_rows(group, operand, access, *along))
          cost.time += count * machine_.gather;
        demand.innermost = along.value_or(demand.innermost);
      }
      demand.touched += is_anchor(*node) || by_row ? count : std::min(count, touched);
      if (access.one_to_one || keeps_row(*node, access) ||
          (node->access.family == Family::reduction && !access.repeats)) {
        demand.in_step = std::max(demand.in_step, count);
      } else {
        demand.apart += count;
      }
    }
  }
  for (const Value& input : group.inputs) {
    cost.time += std::min({demands[input].touched, demands[input].total(), elements(input)}) *
                 size_of(input.dtype());
  }
  return cost;
}

bool CostModel::decodes_weights(const Group& group) const {
  return std::ranges::none_of(group.nodes, [](const Node* node) { return is_anchor(*node); }) &&
         std::ranges::all_of(group.inputs,
                             [&](Value input) { return is_constant_[input.node().id]; }) &&
         std::ranges::all_of(group.nodes, [&](const Node* node) {
           return is_free(*node) || is_constant_[node->id];
         });
}

double CostModel::unfused(const Group& group) const {
  const Cost fused = (*this)(group);
  const auto launches = unfused_launches(group) - std::ssize(group.outputs_by_shape());
  return fused.time - fused.waste + typical_value(spared_bytes(group)) +
         machine_.launch * static_cast<double>(std::max<int64_t>(launches, 0));
}

int benefit_score(double time_before, double time_after) {
  return time_before == time_after
             ? 50
             : static_cast<int>(std::floor(100 * time_before / (time_before + time_after)));
}

Dim flops_of(const Group& group) {
  Dim flops;
  for (const Node* node : group.nodes) {
    if (node->access.family == Family::contraction || is_convolution(*node))
      flops = flops + 2 * node->access.terms;
  }
  return flops;
}

int64_t typical_size(const Dim& size) {
  Dim::Bindings typical;
  for (const std::string& symbol : size.symbols()) typical[symbol] = typical_extent;
  return size.substitute(typical).value();
}

bool depends_only_on_indices(const Group& group) {
  constexpr int max_operations = 16;
  int operations = 0;
  for (const Node* node : group.nodes)
    operations += is_anchor(*node) ? max_operations + 1 : node->access.cost;
  return operations <= max_operations &&
         std::ranges::all_of(group.inputs, [](Value input) { return product(input.shape()) == 1; });
}

Dim spared_bytes(const Group& group) {
  const NodeSet members(group.nodes.begin(), group.nodes.end());
  std::set<Value> spared;
  std::map<std::string_view, Dim> absorbed;
  for (const Node* node : group.nodes) {
    absorbed[node->name] = node->absorbed.bytes;
    for (const Value& operand : node->operands) {
      const Value stored = storage_of(operand);
      if (!node->is_view() && members.contains(&stored.node()) &&
          stored.node().name != node->name) {
        spared.insert(stored);
      }
    }
  }
  Dim bytes;
  for (const auto& [name, between_pieces] : absorbed) bytes = bytes + 2 * between_pieces;
  for (const Value& value : spared) {
    bytes = bytes + (std::ranges::count(group.outputs, value) > 0 ? 1 : 2) * bytes_of(value.type());
  }
  return bytes;
}

int unfused_launches(const Group& group) {
  std::set<std::string_view> names;
  for (const Node* node : group.nodes) {
    if (node->is_view()) continue;
    names.insert(node->name);
    names.insert(node->absorbed.names.begin(), node->absorbed.names.end());
  }
  return static_cast<int>(names.size());
}

int count_ops(const Group& group) {
  NodeSet from_memory;
  for (const Node* node : group.nodes) {
    const auto is_data = [&](Value operand) {
      return from_memory.contains(&operand.node()) ||
             (std::ranges::count(group.inputs, operand) > 0 && product(operand.shape()) != 1);
    };
    if (group.nest == Nest::attention && std::ranges::any_of(node->operands, is_data))
      from_memory.insert(node);
  }
  // Like casts, quantization and the decoding of weights only stand for a choice of type.
  NodeSet decoding;
  std::set<std::string_view> quantizing;
  for (const Node* node : group.nodes) {
    const auto is_weights = [&](Value x) {
      return decoding.contains(&x.node()) || storage_of(x).node().constant;
    };
    const auto is_bytes = [](Value x) { return is_integer(x.dtype()) && size_of(x.dtype()) == 1; };
    if (!node->operands.empty() && std::ranges::all_of(node->operands, is_weights))
      decoding.insert(node);
    if (node->op->conversion &&
        (is_bytes({*node, 0}) || std::ranges::any_of(node->operands, is_bytes)))
      quantizing.insert(node->name);
  }
  // A mask that attention makes of positions is free too.
  const auto counts = [&](const Node& node) {
    const bool converts =
        node.op->conversion || decoding.contains(&node) || quantizing.contains(node.name);
    return !is_free(node) && (is_anchor(node) || !converts) &&
           (group.nest != Nest::attention || from_memory.contains(&node));
  };
  const NodeSet anchors = anchors_of(group);
  const NodeSet epilogue = downstream(group, {group.anchor});
  const NodeSet after_anchors = downstream(group, anchors);
  const bool joins = group.has(Family::join);
  std::set<std::string_view> names;
  std::map<const Node*, int> chains;  // the longest run of ops that ends in each part of a join
  int longest = 0;
  for (const Node* node : group.nodes) {
    const bool before = node != group.anchor && !epilogue.contains(node);
    if (joins && before) {
      int& chain = chains[node];
      for (const Value& operand : node->operands) {
        const Node& earlier = operand.node();
        if (!chains.contains(&earlier)) continue;
        const bool same_op = earlier.name == node->name && counts(earlier) && counts(*node);
        chain = std::max(chain, chains[&earlier] - (same_op ? 1 : 0));
      }
      if (counts(*node) && node->access.family != Family::gather) ++chain;
      longest = std::max(longest, chain);
    } else if (group.nest == Nest::attention && before &&
               (anchors.contains(node) || after_anchors.contains(node))) {
      continue;
    } else if (counts(*node)) {
      names.insert(node->name);
    }
  }
  return static_cast<int>(names.size()) + longest;
}

}  // namespace fusewright
