// A value of the graph has one rank, but one of ONNX need not: an If may squeeze an axis only if
// its extent is 1. This is handled by tail duplication. The nodes after such a fork are imported
// into both sides of a branch, up to the first after which all live values have the same types
// again. If there is no such node, one outcome is assumed and a guard refuses the other.
#include <algorithm>

#include <fusewright/dsl/override.h>
#include <fusewright/frontends/onnx/importer.h>
#include <fusewright/frontends/onnx/node_order.h>

namespace fusewright::onnx {
namespace {

/// How far the two paths may run before they must agree.
constexpr size_t max_duplicated_nodes = 128;

/// The last node that reads each name. For an output of the graph, it is past the end.
std::map<std::string, const NodeProto*> last_uses(const GraphProto& graph) {
  std::map<std::string, const NodeProto*> last;
  for (const NodeProto& node : graph.nodes) {
    for (const std::string_view name : names_used(node)) last[std::string(name)] = &node;
  }
  for (const ValueInfo& output : graph.outputs)
    last[output.name] = graph.nodes.data() + graph.nodes.size();
  last.erase("");
  return last;
}

/// The first node, and those that depend on it.
std::vector<const NodeProto*> dependents(std::span<const NodeProto* const> nodes) {
  std::vector<const NodeProto*> found;
  std::set<std::string_view> defined;
  for (const NodeProto* node : nodes) {
    const auto is_defined = [&](std::string_view name) {
      return !name.empty() && defined.contains(name);
    };
    if (!found.empty() && std::ranges::none_of(names_used(*node), is_defined)) continue;
    found.push_back(node);
    defined.insert(node->outputs.begin(), node->outputs.end());
  }
  return found;
}

/// The outputs of those among `nodes` that depend on the first, and are read after the last.
std::vector<std::string> live_after(std::span<const NodeProto* const> nodes,
                                    const std::map<std::string, const NodeProto*>& last) {
  std::vector<std::string> names;
  for (const NodeProto* node : dependents(nodes)) {
    for (const std::string& name : node->outputs) {
      if (last.contains(name) && last.at(name) > nodes.back()) names.push_back(name);
    }
  }
  return names;
}

}  // namespace

/// What a trial import of one outcome found.
struct Importer::Path {
  size_t length = 0;  ///< How many nodes it got through.
  std::map<std::string, std::pair<DType, int>>
      types;  ///< The element type and the rank of each tensor.
};

Importer::Path Importer::try_path(Scope scope, Nodes nodes, const Outcomes& outcomes) {
  const Override trial(is_trial_, true);
  add_nodes(scope, nodes, outcomes);
  Path path;
  for (const NodeProto* node : nodes) {
    for (const std::string& name : node->outputs) {
      if (scope.lost.contains(name)) return path;
      const std::optional<Value> value = name.empty() ? std::nullopt : scope.values.at(name);
      if (value && !non_tensors_.contains(*value))
        path.types[name] = {value->dtype(), value->rank()};
    }
    ++path.length;
  }
  return path;
}

void Importer::add_both_paths(Scope& scope, Nodes nodes, const Outcomes& outcomes,
                              Value condition) {
  const std::vector<const NodeProto*> inside = dependents(nodes);
  std::vector<const NodeProto*> outside;
  std::ranges::set_difference(nodes, inside, std::back_inserter(outside));
  add_nodes(scope, outside);

  const std::vector<std::string> live = live_after(nodes, last_uses(scope.graph));
  const auto side = [&](bool holds) {
    Scope own = scope;
    add_nodes(own, inside, joined(outcomes, {holds}));
    Values results;
    for (const std::string& name : live) results.push_back(lookup(own, name).value());
    return results;
  };
  const Values results = branch(condition, [&] { return side(true); }, [&] { return side(false); });
  for (size_t i = 0; i < live.size(); ++i) {
    graph_.set_label(results[i], live[i]);
    define(scope, live[i], results[i]);
  }
}

bool Importer::assume(Value condition, std::optional<bool> only_valid) {
  const std::optional<Elements> known = known_.find(condition);
  require(known.has_value(),
          "the rank or the kind of its results depends on the data in {:?}, which is not supported",
          condition.label());
  const Dim& holds = known->at(0);
  const Dim expected = holds.substitute(expected_sizes_);
  const bool outcome =
      expected.is_constant() ? expected != 0 : only_valid.value_or(typical_value(expected) != 0);
  graph_.add_guard(
      {outcome ? holds - 1 : -holds,
       fmt::format("an If or a Squeeze gives another rank for these values of {}; compile the "
                   "model for them, with --dim",
                   fmt::join(holds.symbols(), " and "))});
  return outcome;
}

size_t Importer::add_fork(Scope& scope, Nodes nodes, const Outcomes& outcomes, Value condition) {
  std::optional<bool> only_valid;
  // A trial follows one path through the forks inside it, or the trials would multiply.
  if (!is_trial_) {
    nodes = nodes.first(std::min(nodes.size(), max_duplicated_nodes));
    Path yes;
    Path no;
    const auto trial = [&](Path& path, bool holds) {
      path = try_path(scope, nodes, joined(outcomes, {holds}));
      return Values{};
    };
    branch(condition, [&] { return trial(yes, true); }, [&] { return trial(no, false); });
    const auto last = last_uses(scope.graph);
    const auto agrees = [&](const std::string& name) {
      return yes.types.contains(name) && no.types.contains(name) &&
             yes.types.at(name) == no.types.at(name);
    };
    for (size_t count = 1; count <= std::min(yes.length, no.length); ++count) {
      if (!std::ranges::all_of(live_after(nodes.first(count), last), agrees)) continue;
      add_both_paths(scope, nodes.first(count), outcomes, condition);
      return count;
    }
    if (yes.length != no.length) only_valid = yes.length > no.length;
  }
  const bool outcome = is_trial_ && !known_.find(condition) ? false : assume(condition, only_valid);
  add_nodes(scope, nodes.first(1), joined(outcomes, {outcome}));
  return 1;
}

}  // namespace fusewright::onnx
