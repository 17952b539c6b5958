#include <fusewright/fusion/cost.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include <fusewright/fusion/nest.h>

namespace fusewright {
namespace {

constexpr double launch_time = 1024;
constexpr double operation_time = 0.25;
constexpr double multiply_add_time = 0.25;
constexpr int lookup_operations = 8;
// A product computes its row factor again for each run of this many columns.
constexpr double shared_columns = 64;

/// How often a group evaluates the elements of one value.
struct Demand {
  double in_step = 0;  // Reads in one sweep share their evaluations,
  double apart = 0;    // and others add up.
  double touched = 0;  // The elements that are read at all. Reading one again hits the cache.
  [[nodiscard]] double total() const { return in_step + apart; }
};

bool follows_last_axis(const Node& node, const Access& access) {
  const int last = node.types[access.result].rank() - 1;
  return std::ranges::any_of(
      access.axes, [&](const AxisAccess& axis) { return std::ranges::count(axis.axes, last) > 0; });
}

double row_length(const Node& node) {
  return node.types[0].rank() == 0 ? 1 : std::max(typical_value(node.types[0].shape.back()), 1.0);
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

NodeSet anchors_of(const Group& group) {
  NodeSet anchors;
  for (const Node* node : group.nodes) {
    if (is_anchor(*node)) anchors.insert(node);
  }
  return anchors;
}

}  // namespace

CostModel::CostModel(const Graph& graph) {
  for (const Node& node : graph.nodes()) {
    Sizes& sizes = sizes_.emplace_back();
    for (const TensorType& type : node.types) {
      double count = 1;
      for (const Dim& extent : type.shape) count *= std::max(typical_value(extent), 0.0);
      sizes.elements.push_back(count);
    }
    sizes.terms = std::max(typical_value(node.access.terms), 0.0);
  }
}

double CostModel::elements(Value value) const {
  return sizes_[value.node().id].elements[value.index()];
}

/// How many elements of the operand the schedule evaluates for one access.
double CostModel::reads(const Group& group, const Node& node, const Access& access,
                        double evaluations, bool by_row) const {
  const double size = elements(node.operands[access.operand]);
  const double terms = sizes_[node.id].terms;
  if (by_row && !is_anchor(node)) return size;
  // What does not change along a row is hoisted out of it.
  if (!is_anchor(node))
    return follows_last_axis(node, access) ? evaluations : evaluations / row_length(node);
  if (!access.repeats || node.access.has(AxisAccess::window) || keeps_row(node, access)) {
    return size;
  }
  if (node.access.family != Family::contraction) return std::max(terms, size);
  // The column factor is packed once.
  if (follows_last_axis(node, access) || group.nest == Nest::attention) return size;
  return std::max(size, terms / shared_columns);
}

double CostModel::arithmetic(const Node& node, double evaluations) const {
  if (node.access.family == Family::contraction) return sizes_[node.id].terms * multiply_add_time;
  const int lookup = looks_up_elements(node) ? lookup_operations : 0;
  return (node.access.cost + lookup) * operation_time *
         (is_anchor(node) ? sizes_[node.id].terms : evaluations);
}

Cost CostModel::operator()(const Group& group) const {
  if (group.nodes.empty() || group.anchor->control) return {};
  Cost cost{launch_time * static_cast<double>(group.outputs_by_shape().size())};
  std::map<Value, Demand> demands;
  for (const Value& output : group.outputs) {
    demands[output] = {elements(output), 0, elements(output)};
    cost.time += elements(output) * size_of(output.dtype());
  }
  const NodeSet after_anchors = downstream(group, anchors_of(group));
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
      Demand& demand = demands[node->operands[access.operand]];
      const double count = reads(group, *node, access, evaluations, by_row);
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

double CostModel::unfused(const Group& group) const {
  const Cost fused = (*this)(group);
  const auto launches = unfused_launches(group) - std::ssize(group.outputs_by_shape());
  return fused.time - fused.waste + typical_value(spared_bytes(group)) +
         launch_time * static_cast<double>(std::max<int64_t>(launches, 0));
}

int benefit_score(double time_before, double time_after) {
  return time_before == time_after
             ? 50
             : static_cast<int>(std::floor(100 * time_before / (time_before + time_after)));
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
  const auto counts = [](const Node& node) { return !is_free(node) && !node.op->conversion; };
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
