#include <fusewright/fusion/fusion.h>

#include <algorithm>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/dsl/rewrite.h>
#include <fusewright/fusion/cost.h>
#include <fusewright/fusion/fused_graph.h>
#include <fusewright/fusion/prepare.h>
#include <fusewright/fusion/report/report.h>

namespace fusewright {
namespace {

using Chooser = std::function<bool(const Group&)>;

std::vector<Array> evaluate(const Graph& constants) { return evaluate_reference(constants, {}); }

int count_model_ops(const Graph& graph) {
  std::set<std::string_view> names;
  int inside = 0;
  for (const Node& node : graph.nodes()) {
    if (node.op == nullptr || node.enclosed) continue;
    names.insert(node.name);
    if (!node.control) continue;
    for (const Region& region : node.control->regions) inside += count_model_ops(*region.body);
  }
  return static_cast<int>(names.size()) + inside;
}

void describe_all(const Grouping& grouping, const Chooser& fuses, const Processor& processor,
                  std::vector<FusedOperation>& all) {
  const std::set<const Node*> shared = shared_nodes(grouping.groups);
  for (const Group& group : grouping.groups) {
    for (const Grouping& region : group.regions) describe_all(region, fuses, processor, all);
    if (group.anchor->control || !fuses(group)) continue;
    add_schedule(all.emplace_back(describe(group, shared)), group, processor);
  }
}

FusionResult result_of(const Graph& given, Graph original, const Grouping& grouping,
                       const Chooser& fuses, const Processor& processor,
                       std::vector<Rejection> rejected) {
  FusionResult result{.original = Graph(),
                      .graph = fused_graph(original, grouping, fuses),
                      .ops_before = count_model_ops(given),
                      .rejected = std::move(rejected)};
  describe_all(grouping, fuses, processor, result.operations);
  result.ops_after = count_model_ops(result.graph);
  result.original = std::move(original);
  return result;
}

bool is_pinned(const Group& group) { return group.anchor->pin.has_value(); }

/// `graph` with the nodes of those names pinned together, and the views between them.
Graph with_pin(const Graph& graph, const std::vector<std::string>& names, const Pin& pin) {
  std::set<std::string> missing(names.begin(), names.end());
  const auto rule = [&](Graph& target, const Node& node, const std::vector<Value>& operands) {
    if (node.op == nullptr || std::ranges::count(names, node.name) == 0)
      return std::vector<Value>{};
    require(!node.pin, "{} is in a group that was fused beforehand", node.describe());
    require(!node.control, "nothing fuses across the border of {}", node.describe());
    missing.erase(node.name);
    for (Value operand : operands) {
      for (; operand.node().is_view() && storage_of(operand).node().pin;
           operand = operand.node().operands[0]) {
        if (storage_of(operand).node().pin.value().kernel == pin.kernel)
          target.pin(operand.node(), pin);
      }
    }
    const std::vector<Value> results = target.copy(node, operands);
    target.pin(results[0].node(), pin);
    return results;
  };
  Graph pinned = rewrite(graph, {.level = Graph::Level::mid, .rule = rule});
  require(missing.empty(), "no op that computes an output is named {:?}",
          missing.empty() ? "" : *missing.begin());
  return pinned;
}

/// Names the group after `pattern`, which must match it; or with none, after the best.
void choose_pattern(Group& group, const std::string& pattern) {
  std::vector<Pattern> patterns = registered_patterns();
  std::vector<std::string> known;
  std::ranges::transform(patterns, std::back_inserter(known), &Pattern::name);
  const std::string best = best_pattern(patterns, group)->name;
  std::erase_if(patterns, [&](const Pattern& each) { return each.name != pattern; });
  require(pattern.empty() || !patterns.empty(), "there is no pattern {:?}; the patterns are {}",
          pattern, fmt::join(known, ", "));
  require(pattern.empty() || best_pattern(patterns, group) != nullptr,
          "they do not match the pattern {:?}, but {:?}", pattern, best);
  group.pattern = pattern.empty() ? best : pattern;
}

}  // namespace

FusionResult apply_fusion(const Graph& graph, const FusionOptions& options,
                          const Processor& processor) {
  Prepared prepared =
      prepare(graph, standard_passes({}, options, processor.gpu.has_value(), evaluate));
  const Grouping grouping = group(prepared.graph, options, processor.gpu);
  const FusionReport checked = report(prepared, grouping, options);
  const auto fuses = [](const Group& each) {
    return is_pinned(each) || unfused_launches(each) > 1;
  };
  return result_of(graph, std::move(prepared.graph), grouping, fuses, processor, checked.refused);
}

FusionResult fuse_operations(const Graph& graph, const std::vector<std::string>& operations,
                             const std::string& pattern, const Processor& processor) {
  const FusionOptions no_others{.enable_fusion = false};
  Prepared prepared =
      prepare(graph, standard_passes({}, no_others, processor.gpu.has_value(), evaluate));
  try {
    require(!operations.empty(), "there is nothing to fuse");
    const Pin pin{-1};
    Prepared pinned{with_pin(prepared.graph, operations, pin)};
    Grouping grouping = group(pinned.graph, no_others);
    const auto chosen = std::ranges::find_if(grouping.groups, [&](const Group& each) {
      return each.anchor->pin && each.anchor->pin->kernel == pin.kernel;
    });
    require(chosen != grouping.groups.end(), "they are all views, which need no kernel");
    choose_pattern(*chosen, pattern);
    report(pinned, grouping, no_others);
    return result_of(graph, std::move(pinned.graph), grouping, is_pinned, processor, {});
  } catch (const Error& error) {
    const Grouping grouping = group(prepared.graph, no_others);
    FusionResult unchanged = result_of(graph, std::move(prepared.graph), grouping, is_pinned,
                                       processor, {{operations, error.what()}});
    unchanged.operations.clear();
    return unchanged;
  }
}

}  // namespace fusewright
