#include <fusewright/fusion/policy.h>

#include <algorithm>
#include <map>

#include <fusewright/fusion/nest.h>

namespace fusewright {
namespace {

// Halide takes time quadratic in the length of a chain that it inlines.
constexpr int longest_chain = 48;

int chain_in(const Group& group) {
  std::map<const Node*, int> chains;
  int longest = 0;
  for (const Node* node : group.nodes) {
    int before = 0;
    for (const Value& operand : node->operands) before = std::max(before, chains[&operand.node()]);
    longest = std::max(longest, chains[node] = before + 1);
  }
  return longest;
}

bool is_one_op(const Group& group) {
  return std::ranges::all_of(group.nodes, [&](const Node* node) {
    return node->is_view() || node->name == group.anchor->name;
  });
}

/// The order in which a reduction adds depends on how its operand lies in memory. That of a short
/// product depends on any code before it, since LLVM may regroup the multiply-adds that it unrolls.
const Node* reordered_reduction(const Group& group) {
  for (const Node* node : group.nodes) {
    const bool multiplies = node->access.family == Family::contraction;
    if (!multiplies && node->access.family != Family::reduction) continue;
    NodeSet others;
    for (const Node* other : group.nodes) {
      const bool moves = !is_pointwise(*other) && other->access.rows != node->access.rows;
      if (other->name != node->name && (multiplies || moves)) others.insert(other);
    }
    if (downstream(group, others).contains(node)) return node;
  }
  return nullptr;
}

/// Whether the group reads what it takes from `producer` only through broadcasts.
bool only_broadcasts(const Group& group, const std::set<int>& producer) {
  return std::ranges::all_of(group.nodes, [&](const Node* node) {
    return producer.contains(node->id) ||
           std::ranges::all_of(node->access.accesses, [&](const Access& access) {
             return !producer.contains(node->operands[access.operand].node().id) ||
                    (is_free(*node) && access.repeats);
           });
  });
}

}  // namespace

std::string FusionPolicy::why_illegal(Group& group) const {
  if (std::optional<std::string> reason = choose_nest(group)) return *reason;
  if (group.nest == Nest::tiles &&
      (is_for_gpu_ || !options_.enable_tile_fusion || !options_.enable_conv_activation_fusion))
    return "the convolutions each need a loop nest of their own, as fusion by tiles is off";
  const auto pinned =
      std::ranges::find_if(group.nodes, [](const Node* n) { return n->pin.has_value(); });
  if (pinned != group.nodes.end()) {
    return fmt::format("{} is in a group that was fused beforehand", (*pinned)->describe());
  }
  if (std::ssize(group.nodes) > longest_chain && chain_in(group) > longest_chain)
    return fmt::format("the group would have a chain of over {} primitives", longest_chain);
  if (group.nodes.empty() || is_one_op(group)) return "";
  if (!options_.enable_fusion) return "fusion is off";
  if (const int ops = count_ops(group); ops > options_.max_fusion_ops) {
    return fmt::format("the group would have {} ops, and max_fusion_ops is {}", ops,
                       options_.max_fusion_ops);
  }
  if (!fuses_gather_concat_ && is_gather_concat(group)) {
    return "gather-concat fusion is off";
  }
  if (!options_.enable_conv_activation_fusion && is_convolution(*group.anchor)) {
    const auto foreign = [&](const Node* node) { return node->name != group.anchor->name; };
    if (std::ranges::any_of(downstream(group, {group.anchor}), foreign)) {
      return "enable_conv_activation_fusion is off";
    }
  }
  if (options_.aggressiveness == Aggressiveness::conservative) {
    if (const Node* node = reordered_reduction(group)) {
      return fmt::format("{} might add in another order, which conservative fusion does not allow",
                         node->describe());
    }
  }
  return "";
}

double FusionPolicy::time_of(Cluster cluster) const {
  Group group = clustering_.preview({cluster});
  choose_nest(group);
  return cost_(group).time;
}

FusionDecision FusionPolicy::weigh(const Group& group, const Cost& cost, double before,
                                   double after) const {
  const int score =
      std::clamp(benefit_score(before, after) + best_pattern(patterns_, group)->bonus, 0, 100);
  const std::string repeats = cost.repeated == nullptr
                                  ? ""
                                  : fmt::format("each element of {} would be computed {:.3g} times",
                                                cost.repeated->describe(), cost.repeats);
  if (cost.repeated != nullptr && options_.aggressiveness == Aggressiveness::conservative) {
    return {score, repeats + ", which conservative fusion does not allow"};
  }
  // An op's own parts need only not to lose.
  const int least =
      is_one_op(group) ? std::min(options_.min_benefit_score, 50) : options_.min_benefit_score;
  if (score >= least) return {score};
  return {score, fmt::format("the benefit score is {}, and min_benefit_score is {}{}{}", score,
                             least, repeats.empty() ? "" : ": ", repeats)};
}

FusionDecision FusionPolicy::merging(const Clusters& clusters) const {
  Group group = clustering_.preview(clusters);
  if (std::string reason = why_illegal(group); !reason.empty()) return {0, reason};
  if (const auto third =
          clusters.size() == 2 ? clustering_.between(clusters[0], clusters[1]) : std::nullopt) {
    const Node& node = group.anchor->graph->nodes()[*clustering_.members(*third).rbegin()];
    return {0, fmt::format("a path between them runs through {}, so fusing would make a cycle",
                           node.describe())};
  }
  if (clusters.size() == 2 && options_.aggressiveness != Aggressiveness::conservative) {
    const Group producer = clustering_.preview({clusters[0]});
    const bool computes =
        !std::ranges::all_of(producer.nodes, [](const Node* node) { return is_free(*node); });
    if (computes && (depends_only_on_indices(producer) || cost_.decodes_weights(producer)) &&
        group.outputs.size() == clustering_.preview({clusters[1]}).outputs.size()) {
      return {100};
    }
  }
  double before = 0;
  for (const Cluster cluster : clusters) before += time_of(cluster);
  const Cost cost = cost_(group);
  return weigh(group, cost, before, cost.time);
}

FusionDecision FusionPolicy::copying(Cluster producer, const Clusters& consumers) const {
  const std::set<int>& members = clustering_.members(producer);
  const Group own = clustering_.preview({producer});
  const bool free = std::ranges::all_of(own.nodes, [](const Node* node) { return is_free(*node); });
  const bool is_recomputed = options_.aggressiveness != Aggressiveness::conservative && !free &&
                             (depends_only_on_indices(own) || cost_.decodes_weights(own));
  double before = time_of(producer);
  double after = 0;
  std::pair<Group, Cost> worst;
  for (const Cluster consumer : consumers) {
    Group group = clustering_.preview({consumer}, producer);
    if (std::string reason = why_illegal(group); !reason.empty()) return {0, reason};
    if (is_recomputed) continue;
    // A value that is broadcast is computed many times even by one consumer, so that is no leap.
    const auto needed =
        only_broadcasts(group, members) ? Aggressiveness::medium : Aggressiveness::aggressive;
    if (!free && options_.aggressiveness < needed) {
      return {0, fmt::format("{} kernels use the value, so it is computed once and stored",
                             consumers.size())};
    }
    if (group.nodes.empty()) continue;
    const Cost cost = cost_(group);
    before += time_of(consumer);
    after += cost.time;
    if (worst.first.nodes.empty() || cost.waste > worst.second.waste)
      worst = {std::move(group), cost};
  }
  if (is_recomputed) return {100};
  return worst.first.nodes.empty() ? FusionDecision{50}
                                   : weigh(worst.first, worst.second, before, after);
}

Group FusionPolicy::finished(Cluster cluster) const {
  Group group = clustering_.preview({cluster});
  if (group.nodes.empty()) return group;
  if (const std::optional<std::string> reason = choose_nest(group)) {
    fail("{} cannot be in one kernel with the rest of its group: {}", group.nodes[0]->describe(),
         *reason);
  }
  const Pattern& pattern = *best_pattern(patterns_, group);
  group.pattern = group.anchor->pin ? group.anchor->pin->pattern : pattern.name;
  group.score =
      std::clamp(benefit_score(cost_.unfused(group), cost_(group).time) + pattern.bonus, 0, 100);
  return group;
}

}  // namespace fusewright
