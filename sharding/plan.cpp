#include <fusewright/sharding/plan.h>

#include <fnmatch.h>

#include <algorithm>

#include <fusewright/dsl/lower.h>
#include <fusewright/sharding/planner/propagate.h>

namespace fusewright::sharding {
namespace {

/// With no budget, a gigabyte less on each rank is still worth 4 ms a call. That splits large
/// tables, and leaves small weights replicated.
constexpr double usual_memory_price = 4e-12;
constexpr double highest_memory_price = 1e-2;

std::vector<const Graph*> with_regions(const Graph& graph) {
  std::vector graphs{&graph};
  for (size_t i = 0; i < graphs.size(); ++i) {
    for (const Node& node : graphs[i]->nodes()) {
      for (const Region& region : node.control.value_or(Control{}).regions)
        graphs.push_back(region.body.get());
    }
  }
  return graphs;
}

bool matches(const std::string& pattern, const std::string& name) {
  std::string escaped;
  for (const char c : pattern) escaped += c == '*' ? "*" : std::string{'\\', c};
  return fnmatch(escaped.c_str(), name.c_str(), 0) == 0;
}

/// The nodes that an op lowers to share its name, and the last of them gives its value.
std::vector<Value> values_named(const Graph& main, const std::string& pattern) {
  std::vector<Value> found;
  for (const auto& [name, value] : main.outputs()) {
    if (name == pattern) return {value};
  }
  for (const Graph* graph : with_regions(main)) {
    std::optional<Value> computed;
    for (const Node& node : graph->nodes()) {
      for (const Value& value : node.results()) {
        if (node.op != nullptr && value.label() == pattern) computed = value;
        if (node.op == nullptr && (node.constant || graph == &main) &&
            matches(pattern, value.label()))
          found.push_back(value);
      }
    }
    if (found.empty() && computed) found.push_back(*computed);
  }
  return found;
}

void require_fit(Value value, const Placement& placement, int ranks) {
  const auto [kind, index] = std::pair(placement.kind, placement.index);
  const std::string start =
      fmt::format("{:?} is {} and cannot be {}", value.label(), value.type(), placement);
  require(kind != Placement::sharded || (index >= 0 && index < value.rank()),
          "{}: it has no such dim", start);
  require(kind != Placement::whole || (index >= 0 && index < ranks), "{}: there are {} ranks",
          start, ranks);
  require(!placement.is_partial() || is_float(value.dtype()), "{}: only floats can be partial",
          start);
}

Constraints constraints_for(const Graph& graph, const ShardOptions& options) {
  Constraints constraints{.local_ports = options.local_ports};
  // A name in full overrides a pattern.
  for (const bool patterns : {true, false}) {
    for (const auto& [name, placement] : options.placed) {
      if ((name.find('*') != std::string::npos) != patterns) continue;
      const std::vector<Value> values = values_named(graph, name);
      require(!values.empty(),
              "there is no input, weight or value {:?} to place; `shard plan` lists them", name);
      for (const Value& value : values) {
        Placement own = placement;
        if (own.kind == Placement::sharded && own.index < 0) own.index += value.rank();
        require_fit(value, own, options.ranks);
        constraints.placed[&value.node()][value.index()] = options.ranks == 1 ? Placement{} : own;
      }
    }
  }
  return constraints;
}

/// The constants that are read at positions which are data, and that the user has left free.
std::vector<const Node*> tables_in(const Graph& main, const Constraints& constraints) {
  std::vector<const Node*> tables;
  for (const Graph* graph : with_regions(main)) {
    for (const Node& node : graph->nodes()) {
      for (const Access& access : node.access.accesses) {
        const Node* table = &node.operands[access.operand].node();
        if (table->constant && !constraints.placed.contains(table) &&
            std::ranges::count(tables, table) == 0 &&
            std::ranges::count(access.axes, AxisAccess::data, &AxisAccess::kind) > 0) {
          tables.push_back(table);
        }
      }
    }
  }
  std::ranges::stable_sort(tables, std::greater(),
                           [](const Node* table) { return table->constant->bytes(); });
  return tables;
}

/// Offers each table, the largest first, to the rank that has least. Returns the share of each
/// rank.
std::vector<double> deal(const std::vector<const Node*>& tables, int ranks,
                         Constraints& constraints) {
  std::vector<double> loads(ranks);
  double total = 1;
  const auto give = [&](const Node& node, int rank) {
    loads[rank] += typical_value(bytes_of(node.types[0]));
    total += typical_value(bytes_of(node.types[0]));
    return rank;
  };
  for (const auto& [node, results] : constraints.placed) {
    if (results.begin()->second.kind == Placement::whole)
      give(*node, results.begin()->second.index);
  }
  constraints.owners.clear();
  for (const Node* table : tables) {
    constraints.owners[table] =
        give(*table, static_cast<int>(std::ranges::min_element(loads) - loads.begin()));
  }
  for (double& load : loads) load = std::max(load / total, 1.0 / ranks);
  return loads;
}

bool holds_whole(const GraphPlan& plan, const Node& table) {
  if (table.graph == plan.graph.get())
    return plan.steps[table.id].choice.outputs[0].kind == Placement::whole;
  return std::ranges::any_of(plan.steps, [&](const GraphPlan::Step& step) {
    return std::ranges::any_of(step.regions,
                               [&](const GraphPlan& region) { return holds_whole(region, table); });
  });
}

}  // namespace

ShardPlan plan_shards(const Graph& graph, const ShardOptions& options) {
  require(options.ranks >= 1 && options.ranks <= max_ranks,
          "there are {} ranks, but must be 1 to {}", options.ranks, max_ranks);
  graph.require_symbols(options.dims);
  const auto lowered = std::make_shared<const Graph>(lower(graph, options.dims));
  Constraints constraints = constraints_for(*lowered, options);
  Choices choices(options.ranks);
  CostModel costs{options.machine, options.ranks, usual_memory_price};
  const auto total = [](const Account& account) {
    return account.usage.weights + account.usage.tensors;
  };
  const std::vector<const Node*> all_tables = tables_in(*lowered, constraints);
  std::optional<Account> leanest;
  for (; costs.memory_price <= highest_memory_price; costs.memory_price *= 4) {
    ShardPlan plan{options};
    // A table that is better split is taken out, and the others are dealt again.
    std::vector<const Node*> tables = all_tables;
    do {
      costs.shares = deal(tables, options.ranks, constraints);
      plan.main = propagate(lowered, constraints, choices, costs);
    } while (std::erase_if(tables,
                           [&](const Node* table) { return !holds_whole(plan.main, *table); }) > 0);

    const std::vector<Account> accounts = accounts_of(plan.main, options.ranks);
    std::ranges::transform(accounts, std::back_inserter(plan.usage), &Account::usage);
    const Account fullest = std::ranges::max(accounts, {}, total);
    if (!options.memory || total(fullest) <= *options.memory) return plan;
    if (!leanest || total(fullest) < total(*leanest)) leanest = fullest;
  }
  const auto& [value, placement, bytes] = leanest.value().largest;
  fail(
      "no plan fits {} on each of {} ranks: the leanest needs {}, and {:?} ({}, as {}) takes {} of "
      "that",
      bytes_text(options.memory.value()), options.ranks, bytes_text(total(*leanest)),
      value.value().label(), value->type(), placement, bytes_text(bytes));
}

}  // namespace fusewright::sharding
