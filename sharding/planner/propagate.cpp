#include <fusewright/sharding/planner/propagate.h>

#include <algorithm>
#include <set>
#include <utility>

#include <fusewright/dsl/rewrite.h>
#include <fusewright/sharding/planner/elimination.h>

namespace fusewright::sharding {
namespace {

/// A node, or the end of the graph, which takes the outputs.
struct User {
  std::vector<Value> operands;
  std::vector<Choice> choices;
};

/// Tracks the placements in which each value exists, and adds the moves that make another.
class Router {
 public:
  /// A value that `must_pass` through its hub is not used in any form that it had before.
  void define(Value value, const Placement& made, const Placement& hub, bool must_pass) {
    values_.emplace(value, State{made, hub, must_pass && made != hub, {{made, {}}}});
  }

  void fetch(Value value, const Placement& wanted, GraphPlan::Step& step) {
    State& state = values_.at(value);
    if (std::exchange(state.must_pass, false)) {
      move(value, state.made, state.hub, step);
      state.forms = {{state.hub, state.forms.at(state.hub)}};
    }
    if (state.forms.contains(wanted)) return;
    if (!state.forms.contains({})) move(value, state.made, state.hub, step);
    move(value, state.forms.contains({}) ? Placement{} : state.hub, wanted, step);
  }

 private:
  /// The step whose rounds make a form, and how many of them must have run.
  using Moment = std::pair<const GraphPlan::Step*, size_t>;
  struct State {
    Placement made, hub;
    bool must_pass;
    std::map<Placement, Moment> forms;
  };

  void move(Value value, Placement from, const Placement& to, GraphPlan::Step& step) {
    std::map<Placement, Moment>& forms = values_.at(value).forms;
    if (forms.contains(to)) return;
    if (to.is_partial()) move(value, std::exchange(from, {}), {}, step);
    const size_t round = forms.at(from).first == &step ? forms.at(from).second : 0;
    step.rounds.resize(std::max(step.rounds.size(), round + 1));
    step.rounds[round].push_back({value, from, to});
    forms[to] = {&step, round + 1};
  }

  std::map<Value, State> values_;
};

/// The variables are the users, each with its choices, and the values, each with its placements.
class Propagation {
 public:
  Propagation(GraphPlan& plan, const Constraints& constraints, Choices& choices,
              const CostModel& costs, bool is_region)
      : plan_(plan),
        graph_(*plan.graph),
        constraints_(constraints),
        choices_(choices),
        costs_(costs),
        has_local_ports_(constraints.local_ports && !is_region) {}

  void run() {
    for (const Node& node : graph_.nodes()) users_.push_back({node.operands, choices_for(node)});
    User& end = users_.emplace_back(User{.choices = {{}}});
    for (const auto& [name, value] : graph_.outputs()) {
      end.operands.push_back(value);
      end.choices[0].inputs.push_back(port_placement(value));
    }
    list_placements();
    route(minimise(labels_, factors()));
  }

 private:
  struct Hub {
    int variable = 0;
    Placements placements;
  };

  [[nodiscard]] Placement port_placement(Value value) const {
    const Placement placement =
        has_local_ports_ ? constraints_.of(value).value_or(Placement{}) : Placement{};
    require(placement.kind != Placement::whole, "{:?} cannot be {} where ports are local",
            value.label(), placement);
    return placement;
  }

  /// The one rank that may own all those operands that any may.
  [[nodiscard]] std::optional<int> owner_of(const Node& node) const {
    if (constraints_.owners.contains(&node)) return constraints_.owners.at(&node);
    std::set<int> owners;
    for (const Value& operand : node.operands) {
      const std::optional<Placement> placed = constraints_.of(operand);
      if (placed && placed->kind == Placement::whole) owners.insert(placed->index);
      if (!placed && owners_.contains(&operand.node())) owners.insert(owners_.at(&operand.node()));
    }
    return owners.size() == 1 && !node.control ? std::optional(*owners.begin()) : std::nullopt;
  }

  std::vector<Choice> choices_for(const Node& node) {
    std::vector<Choice> all{{Placements(node.operands.size()), Placements(node.types.size())}};
    if (node.constant) {
      const std::optional<Placement> placed = constraints_.of({node, 0});
      if (placed) return {{.outputs = {placed->is_partial() ? Placement{} : *placed}}};
      for (int axis = 0; axis < node.types[0].rank(); ++axis)
        all.push_back({.outputs = {shard(axis)}});
    } else if (node.op == nullptr) {
      all[0].outputs[0] = port_placement({node, 0});
    } else if (!node.control) {
      all = choices_.of(node);
    }
    if (const std::optional<int> owner = owner_of(node)) {
      const Placement whole{Placement::whole, owners_[&node] = *owner};
      all.push_back(
          {Placements(node.operands.size(), whole), Placements(node.types.size(), whole)});
    }
    return all;
  }

  void list_placements() {
    std::map<Value, std::set<Placement>> seen;
    for (size_t u = 0; u < users_.size(); ++u) {
      labels_.push_back(static_cast<int>(users_[u].choices.size()));
      for (const Choice& choice : users_[u].choices) {
        // A halo is made for one user, from runs that do not overlap.
        for (size_t i = 0; const Placement& input : choice.inputs)
          seen[users_[u].operands[i++]].insert({{}, input.is_run() ? shard(input.index) : input});
        for (int i = 0; const Placement& output : choice.outputs)
          seen[{graph_.nodes()[u], i++}].insert({{}, output});
      }
    }
    for (const auto& [value, placements] : seen) {
      const std::optional<Placement> placed = constraints_.of(value);
      const Hub hub{
          static_cast<int>(labels_.size()),
          placed ? Placements{*placed} : Placements(placements.begin(), placements.end())};
      labels_.push_back(static_cast<int>(hub.placements.size()));
      hubs_.emplace(value, hub);
    }
  }

  [[nodiscard]] std::vector<Factor> factors() const {
    const std::vector<bool> constant = constant_nodes(graph_);
    std::vector<Factor> all;
    for (int u = 0; u < std::ssize(users_); ++u) {
      const auto add_edge = [&](Value value, const auto& cost) {
        const runtime::Box whole = box_of(value.type(), plan_.sizes);
        Factor& factor = all.emplace_back(std::vector{u, hubs_.at(value).variable});
        for (const Choice& choice : users_[u].choices) {
          for (const Placement& hub : hubs_.at(value).placements)
            factor.costs.push_back(cost(whole, choice, hub));
        }
      };
      for (size_t i = 0; i < users_[u].operands.size(); ++i) {
        add_edge(users_[u].operands[i],
                 [&](const auto& whole, const Choice& choice, const Placement& hub) {
                   return costs_.of_move(whole, hub, choice.inputs[i]);
                 });
      }
      if (u == std::ssize(graph_.nodes())) break;
      const Node& node = graph_.nodes()[u];
      for (const Value& result : node.results()) {
        add_edge(result, [&](const auto& whole, const Choice& choice, const Placement& hub) {
          return costs_.of_move(whole, choice.outputs[result.index()], hub);
        });
      }
      Factor& own = all.emplace_back(std::vector{u});
      for (const Choice& choice : users_[u].choices)
        own.costs.push_back(costs_.of_node(node, choice, constant[u], plan_.sizes));
    }
    return all;
  }

  void route(const std::vector<int>& chosen) {
    Router router;
    plan_.steps.resize(users_.size());
    for (size_t u = 0; u < users_.size(); ++u) {
      GraphPlan::Step& step = plan_.steps[u];
      step.choice = users_[u].choices[chosen[u]];
      for (size_t i = 0; i < users_[u].operands.size(); ++i)
        router.fetch(users_[u].operands[i], step.choice.inputs[i], step);
      if (u == graph_.nodes().size()) break;
      const Node& node = graph_.nodes()[u];
      for (const Value& result : node.results()) {
        const Hub& hub = hubs_.at(result);
        router.define(result, step.choice.outputs[result.index()],
                      hub.placements[chosen[hub.variable]], constraints_.of(result).has_value());
      }
      step.lacks_rules = !node.operands.empty() && !node.control && costs_.world > 1 &&
                         step.choice.method == Choice::plain && !choices_.has_rules(*node.op);
      for (const Region& region : node.control.value_or(Control{}).regions) {
        GraphPlan& inner = step.regions.emplace_back(region.body);
        for (const auto& [symbol, size] : region.sizes)
          inner.sizes[symbol] = size.substitute(plan_.sizes);
        Propagation(inner, constraints_, choices_, costs_, true).run();
      }
    }
  }

  GraphPlan& plan_;
  const Graph& graph_;
  const Constraints& constraints_;
  Choices& choices_;
  const CostModel& costs_;
  bool has_local_ports_;
  std::vector<User> users_;
  std::map<const Node*, int> owners_;
  std::map<Value, Hub> hubs_;
  std::vector<int> labels_;
};

}  // namespace

std::optional<Placement> Constraints::of(Value value) const {
  const auto node = placed.find(&value.node());
  if (node == placed.end() || !node->second.contains(value.index())) return std::nullopt;
  return node->second.at(value.index());
}

GraphPlan propagate(std::shared_ptr<const Graph> graph, const Constraints& constraints,
                    Choices& choices, const CostModel& costs) {
  GraphPlan plan{std::move(graph)};
  Propagation(plan, constraints, choices, costs, false).run();
  return plan;
}

}  // namespace fusewright::sharding
