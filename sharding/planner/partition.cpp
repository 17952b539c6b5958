#include <algorithm>
#include <map>

#include <fusewright/ops/ops.h>
#include <fusewright/sharding/derived/segments.h>
#include <fusewright/sharding/plan.h>
#include <fusewright/sharding/planner/local.h>

namespace fusewright::sharding {
namespace {

class Partitioner {
 public:
  Partitioner(const GraphPlan& plan, int world, int rank, int& exchanges)
      : plan_(plan),
        target_(plan.graph->successor(Graph::Level::mid)),
        world_(world),
        rank_(rank),
        exchanges_(exchanges) {}

  Graph run() {
    const Graph& graph = *plan_.graph;
    // Every rank refuses the sizes that the whole graph would, in the same words.
    for (const Guard& guard : graph.guards()) target_.add_guard(guard);
    for (const Node& node : graph.nodes()) {
      const GraphPlan::Step& step = plan_.steps[node.id];
      for (const Round& round : step.rounds) add_round(round);
      target_.name_next(node.name);
      const std::vector<Value> results = add_node(node, step);
      for (const Value& whole : node.results()) {
        if (!results.empty())
          hold(whole, step.choice.outputs[whole.index()], results[whole.index()]);
      }
    }
    const GraphPlan::Step& end = plan_.steps.back();
    for (const Round& round : end.rounds) add_round(round);
    for (const auto& [name, value] : graph.outputs()) {
      target_.output(name, held_.at({value, end.choice.inputs[target_.outputs().size()]}));
    }
    target_.name_next({});
    return std::move(target_);
  }

 private:
  [[nodiscard]] bool is_elsewhere(const Placement& placement) const {
    return placement.kind == Placement::whole && placement.index != rank_;
  }

  [[nodiscard]] TensorType local_type(DType dtype, Value whole, const Placement& placement) const {
    return {dtype, local_shape(whole.shape(), placement, world_, rank_)};
  }

  /// A message that gives a position in a shard must not seem to be about the whole.
  void hold(Value whole, const Placement& placement, Value part) {
    const bool is_cut = placement.is_run();
    if (part.node().id + 1 == std::ssize(target_.nodes())) {
      target_.set_label(
          part, is_cut ? fmt::format("{} on rank {}", whole.label(), rank_) : whole.label());
    }
    held_.insert_or_assign({whole, placement}, part);
  }

  std::vector<Value> add_node(const Node& node, const GraphPlan::Step& step) {
    const Choice& choice = step.choice;
    if (std::ranges::any_of(choice.outputs, [&](const Placement& p) { return is_elsewhere(p); }))
      return {};
    if (node.constant) {
      const Placement& held = choice.outputs[0];
      return {target_.constant(
          held.is_run() ? shard_of(*node.constant, held.index, world_, rank_) : *node.constant,
          node.name)};
    }
    if (node.op == nullptr) {
      return {
          target_.input(node.name, local_type(node.types[0].dtype, {node, 0}, choice.outputs[0]))};
    }

    std::vector<Value> operands;
    operands.reserve(node.operands.size());
    for (const Value& operand : node.operands)
      operands.push_back(held_.at({operand, choice.inputs[operands.size()]}));
    if (choice.method == Choice::segmented) {
      const Segment segment{node, choice, world_, rank_};
      std::vector<Transfer> transfers;
      transfers.reserve(choice.totals.size());
      for (const TensorType& type : choice.totals) transfers.push_back({shard(0), {}, type.shape});
      return segment.finish(operands, exchange(node.name, segment.totals(operands), transfers));
    }
    if (!node.control) return apply_locally(target_, node, choice, operands, world_, rank_);
    Node local = node;
    for (size_t i = 0; i < step.regions.size(); ++i) {
      local.control->regions[i].body =
          std::make_shared<Graph>(Partitioner(step.regions[i], world_, rank_, exchanges_).run());
    }
    return target_.copy(local, operands);
  }

  Value own_part(Value all, const Placement& placement) {
    if (placement.kind == Placement::sum && rank_ > 0) return filled(target_, all.type(), 0);
    if (!placement.is_run()) return all;
    const auto [start, count] = run_of(placement, all.shape()[placement.index], world_, rank_);
    return slice(all, placement.index, start, count);
  }

  std::vector<Value> exchange(const std::string& name, const std::vector<Value>& operands,
                              const std::vector<Transfer>& transfers) {
    static const OpDef op{{"exchange"}};
    Node node{.name = name, .op = &op, .control = Control{.kind = Control::exchange}};
    node.control->number = ++exchanges_;
    node.control->transfers = transfers;
    for (const auto& [from, to, shape] : transfers) {
      node.types.push_back(
          {operands[node.types.size()].dtype(), local_shape(shape, to, world_, rank_)});
    }
    return target_.copy(node, operands);
  }

  void add_round(Round round) {
    for (const Move& move : round) {
      target_.name_next(move.value.node().name);
      if (move.is_collective() || is_elsewhere(move.to)) continue;
      hold(move.value, move.to, own_part(held_.at({move.value, move.from}), move.to));
    }
    std::erase_if(round, [](const Move& move) { return !move.is_collective(); });
    if (round.empty()) return;

    std::vector<Value> operands;
    std::vector<Transfer> transfers;
    for (const Move& move : round) {
      const auto& [value, from, to] = move;
      target_.name_next(value.node().name);
      operands.push_back(is_elsewhere(from) ? target_.constant(Array({move.dtype(), {0}}))
                                            : cast(held_.at({value, from}), move.dtype()));
      transfers.push_back({from, to, value.shape()});
    }
    for (const Value& result : exchange(round[0].value.label(), operands, transfers)) {
      const Move& move = round[result.index()];
      target_.name_next(move.value.node().name);
      if (!is_elsewhere(move.to)) hold(move.value, move.to, cast(result, move.value.dtype()));
    }
  }

  const GraphPlan& plan_;
  Graph target_;
  int world_, rank_;
  int& exchanges_;
  std::map<std::pair<Value, Placement>, Value> held_;
};

}  // namespace

Graph partition(const ShardPlan& plan, int rank) {
  const int world = plan.options.ranks;
  require(rank >= 0 && rank < world, "there is no rank {} among {}", rank, world);
  int exchanges = 0;
  return Partitioner(plan.main, world, rank, exchanges).run();
}

}  // namespace fusewright::sharding
