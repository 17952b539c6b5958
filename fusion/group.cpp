// Forwards, each elementwise node joins the groups of its operands, the best first. That gives the
// elementwise DAGs and the epilogues. Then, until nothing changes: backwards, each group moves into
// its consumers, which gives prologues, gather-concat and row reductions; attention is closed round
// its reductions; and products of one operand are put side by side.
#include <fusewright/fusion/group.h>

#include <algorithm>
#include <map>
#include <ranges>

#include <fusewright/dsl/analysis/sparsity.h>
#include <fusewright/fusion/nest.h>
#include <fusewright/fusion/policy.h>

namespace fusewright {
namespace {

using Cluster = Clustering::Cluster;
using Clusters = Clustering::Clusters;

// A value with more consumers than this is stored without trying each as its home.
constexpr size_t max_homes = 8;

class Grouper {
 public:
  Grouper(const Graph& graph, const FusionOptions& options, const std::optional<Gpu>& gpu,
          bool is_in_loop = false)
      : graph_(graph),
        options_(options),
        gpu_(gpu),
        is_in_loop_(is_in_loop),
        clustering_(graph),
        policy_(graph, clustering_, options, gpu) {}

  Grouping run() {
    merge_pinned();
    for (const Node& node : graph_.nodes()) join_operands(node);
    for (const Node& node : std::views::reverse(graph_.nodes())) join_dequantized(node);
    for (changed_ = true; changed_;) {
      changed_ = false;
      reasons_.clear();
      const Clusters order = clustering_.in_order();
      for (const Cluster cluster : std::views::reverse(order)) move_into_consumers(cluster);
      for (const Node& node : graph_.nodes()) close_attention(node);
      for (const Node& node : graph_.nodes()) merge_siblings(node);
    }
    return collect();
  }

 private:
  [[nodiscard]] const Node& first_of(Cluster cluster) const {
    return graph_.nodes()[*clustering_.members(cluster).begin()];
  }

  [[nodiscard]] bool all_of(Cluster cluster, bool (*is)(const Node&)) const {
    return std::ranges::all_of(clustering_.members(cluster),
                               [&](int id) { return is(graph_.nodes()[id]); });
  }

  [[nodiscard]] bool is_view(Cluster cluster) const {
    return all_of(cluster, [](const Node& node) { return node.is_view(); });
  }

  Cluster merge(Cluster a, Cluster b) {
    changed_ = true;
    return clustering_.merge(a, b);
  }

  void merge_pinned() {
    std::map<int, const Node*> firsts;
    for (const Node& node : graph_.nodes()) {
      if (!node.pin) continue;
      const Node& first = *firsts.try_emplace(node.pin->kernel, &node).first->second;
      if (&first == &node) continue;
      if (const auto third = clustering_.between(clustering_.owner(first), node.id)) {
        fail("a path from {} to {} runs through {}, so fusing would make a cycle", first.describe(),
             node.describe(), first_of(*third).describe());
      }
      merge(clustering_.owner(first), node.id);
    }
  }

  static bool widens_bytes(const Node& node) {
    if (node.op == nullptr || !node.op->conversion || node.operands.size() != 1) return false;
    const DType source = node.operands[0].dtype();
    return is_integer(source) && size_of(source) == 1 && size_of(node.types[0].dtype) > 1;
  }

  /// A dequantization belongs with what reads it: as an epilogue by itself, it would store the same
  /// numbers in four times the room. Together with its readers it may be one.
  void join_dequantized(const Node& node) {
    if (!widens_bytes(node)) return;
    const Node& producer = node.operands[0].node();
    const Cluster own = clustering_.owner(node);
    const auto is_reader = [&](int id) { return graph_.nodes()[id].name != node.name; };
    if (producer.op == nullptr || !is_pointwise(producer) || clustering_.owner(producer) == own ||
        clustering_.users(producer).size() > 1 ||
        std::ranges::none_of(clustering_.members(own), is_reader)) {
      return;
    }
    if (policy_.merging({clustering_.owner(producer), own}))
      merge(clustering_.owner(producer), own);
  }

  void join_operands(const Node& consumer) {
    if (consumer.op == nullptr || !is_pointwise(consumer) || widens_bytes(consumer)) return;
    for (;;) {
      const Cluster own = clustering_.owner(consumer);
      FusionDecision best{-1};
      Cluster chosen = own;
      for (const Value& operand : consumer.operands) {
        const Node& producer = operand.node();
        if (producer.op == nullptr || clustering_.owner(producer) == own ||
            !(is_pointwise(producer) || is_anchor(producer))) {
          continue;
        }
        const FusionDecision decision = policy_.merging({clustering_.owner(producer), own});
        if (!decision || decision.score <= best.score) continue;
        best = decision;
        chosen = clustering_.owner(producer);
      }
      if (chosen == own) return;
      merge(chosen, own);
    }
  }

  /// A view costs nothing wherever it is, and keeps no kernel of its own.
  void share_view(Cluster view, Clusters consumers) {
    std::erase_if(consumers, [&](Cluster c) { return first_of(c).control.has_value(); });
    changed_ |= !consumers.empty();
    clustering_.copy(view, consumers);
  }

  /// Whether `producer` could stop being stored if each consumer had a copy.
  [[nodiscard]] bool may_be_copied(Cluster producer, const Clusters& consumers) const {
    return consumers.size() > 1 && !clustering_.holds_graph_output(producer) &&
           std::ranges::none_of(consumers, [&](Cluster c) { return is_view(c); }) &&
           all_of(producer, [](const Node& node) { return !is_anchor(node); });
  }

  /// It is copied into all of them, or joins one and is still stored for the others.
  void move_into_consumers(Cluster producer) {
    if (clustering_.members(producer).empty()) return;
    const Clusters consumers = clustering_.consumers(producer);
    if (is_view(producer)) return share_view(producer, consumers);

    const FusionDecision stored{
        0, fmt::format("{} kernels use the value, so it is computed once and stored",
                       consumers.size())};
    const FusionDecision copied =
        may_be_copied(producer, consumers) ? policy_.copying(producer, consumers) : stored;
    const bool may_join = consumers.size() <= max_homes && !(copied && all_of(producer, is_free));
    FusionDecision best = copied;
    std::optional<Cluster> home;
    for (const Cluster consumer : consumers) {
      if (is_view(consumer)) continue;
      const FusionDecision joined = may_join ? policy_.merging({producer, consumer}) : copied;
      reasons_[{producer, consumer}] = joined.reason;
      if (!may_join || !joined || (best && joined.score <= best.score)) continue;
      best = joined;
      home = consumer;
    }
    if (home) {
      merge(producer, *home);
    } else if (copied) {
      changed_ = true;
      clustering_.copy(producer, consumers);
    }
  }

  /// The one cluster that uses `cluster`, if nothing else does.
  [[nodiscard]] std::optional<Cluster> sole_consumer(Cluster cluster) const {
    const Clusters consumers = clustering_.consumers(cluster);
    return consumers.size() == 1 ? std::optional(consumers[0]) : std::nullopt;
  }

  void close_attention(const Node& product) {
    if (product.access.family != Family::contraction) return;
    const Cluster first = clustering_.owner(product);
    const std::optional<Cluster> middle = sole_consumer(first);
    const std::optional<Cluster> last = middle ? sole_consumer(*middle) : std::nullopt;
    if (!middle || !last) return;
    Group whole = clustering_.preview({first, *middle, *last});
    if (choose_nest(whole) || whole.nest != Nest::attention) return;
    const FusionDecision decision = policy_.merging({first, *middle, *last});
    if (decision) {
      merge(merge(first, *middle), *last);
    } else {
      reasons_[{first, *middle}] = reasons_[{*middle, *last}] = decision.reason;
    }
  }

  void merge_siblings(const Node& shared) {
    std::vector<const Node*> recent;  // one product of each group so far
    for (const Node* product : clustering_.users(shared)) {
      if (product->access.family != Family::contraction ||
          &product->operands[0].node() != &shared) {
        continue;
      }
      const auto joins = [&](const Node* earlier) {
        const Cluster a = clustering_.owner(*earlier);
        const Cluster b = clustering_.owner(*product);
        if (a != b && (earlier->types != product->types || !policy_.merging({a, b}))) return false;
        if (a != b) merge(a, b);
        return true;
      };
      if (std::ranges::none_of(recent | std::views::reverse | std::views::take(max_homes), joins)) {
        recent.push_back(product);
      }
    }
  }

  [[nodiscard]] Grouping collect() const {
    Grouping grouping;
    for (const Cluster cluster : clustering_.in_order()) {
      Group group = policy_.finished(cluster);
      if (group.nodes.empty()) continue;
      group.is_in_loop = is_in_loop_;
      if (const std::optional<Control>& control = group.anchor->control) {
        const bool repeats = is_in_loop_ || control->kind == Control::loop;
        for (const Region& region : control->regions)
          group.regions.push_back(Grouper(*region.body, options_, gpu_, repeats).run());
      }
      if (options_.enable_fusion) list_unfused_edges(cluster, group, grouping.unfused_edges);
      grouping.groups.push_back(std::move(group));
    }
    return grouping;
  }

  /// One for each edge from another kernel.
  void list_unfused_edges(Cluster cluster, const Group& group,
                          std::vector<UnfusedEdge>& unfused_edges) const {
    const std::set<Value> inputs(group.inputs.begin(), group.inputs.end());
    for (const Node* consumer : group.nodes) {
      std::set<const Node*> listed;
      for (const Value& operand : consumer->operands) {
        const Node& producer = storage_of(operand).node();
        if (producer.op == nullptr || !inputs.contains(operand) ||
            !listed.insert(&producer).second) {
          continue;
        }
        const Cluster source = clustering_.owner(producer);
        const auto recorded = reasons_.find({source, cluster});
        unfused_edges.push_back({&producer, consumer,
                                 recorded != reasons_.end()
                                     ? recorded->second
                                     : policy_.merging({source, cluster}).reason});
      }
    }
  }

  const Graph& graph_;
  const FusionOptions& options_;
  const std::optional<Gpu>& gpu_;
  bool is_in_loop_;
  Clustering clustering_;
  FusionPolicy policy_;
  bool changed_ = false;
  std::map<std::pair<Cluster, Cluster>, std::string> reasons_;  // of the last round
};

}  // namespace

bool Group::has_sparse_operand() const {
  return anchor->access.family == Family::contraction &&
         std::ranges::any_of(anchor->operands, has_many_zeros);
}

bool Group::has(Family family) const {
  return std::ranges::any_of(nodes,
                             [&](const Node* node) { return node->access.family == family; });
}

std::vector<std::vector<Value>> Group::outputs_by_shape() const {
  std::vector<std::vector<Value>> sets;
  for (const Value& output : outputs) {
    const auto set =
        std::ranges::find(sets, output.shape(), [](const auto& s) { return s[0].shape(); });
    (set == sets.end() ? sets.emplace_back() : *set).push_back(output);
  }
  return sets;
}

Grouping group(const Graph& graph, const FusionOptions& options, const std::optional<Gpu>& gpu) {
  ensure(graph.level() == Graph::Level::mid, "fusion needs a lowered graph");
  require(options.max_fusion_ops >= 1, "max_fusion_ops is {} but must be at least 1",
          options.max_fusion_ops);
  require(options.min_benefit_score >= 0 && options.min_benefit_score <= 100,
          "min_benefit_score is {} but must lie in [0, 100]", options.min_benefit_score);
  return Grouper(graph, options, gpu).run();
}

}  // namespace fusewright
