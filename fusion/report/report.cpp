#include <fusewright/fusion/report/report.h>

#include <algorithm>
#include <map>
#include <tuple>

#include <fusewright/fusion/cost.h>
#include <fusewright/fusion/report/trace_gather_concat.h>
#include <fusewright/fusion/report/validate.h>
#include <fusewright/runtime/environment.h>
#include <fusewright/runtime/gpu/limits.h>

namespace fusewright {
namespace {

FusionReport::Entry entry_for(const Group& group) {
  FusionReport::Entry entry{
      .pattern = group.pattern, .nodes = names_of(group.nodes), .score = group.score};
  for (const Value& output : group.outputs) entry.outputs.push_back(output.type());
  entry.launches_saved =
      std::max(unfused_launches(group) - static_cast<int>(group.outputs_by_shape().size()), 0);
  entry.bytes_saved = spared_bytes(group);
  entry.flops = flops_of(group);
  return entry;
}

/// `homes` has the entry that stores each value so far.
void add_edges(const Group& group, const std::map<Value, int>& homes, FusionReport& report) {
  const int here = static_cast<int>(report.groups.size()) - 1;
  const std::set<Value> inputs(group.inputs.begin(), group.inputs.end());
  std::set<std::tuple<int, std::string, std::string>> seen;
  for (const Node* node : group.nodes) {
    for (const Value& operand : node->operands) {
      const Value source = inputs.contains(operand) ? storage_of(operand) : operand;
      const int home = !inputs.contains(operand) ? here
                       : homes.contains(source)  ? homes.at(source)
                                                 : -1;
      const std::string& name = source.node().name;
      if (source.node().constant || (home == here && name == node->name)) continue;
      if (seen.emplace(home, name, node->name).second) {
        report.edges.push_back({name, node->name, home, here});
      }
    }
  }
}

void add_graph(const Graph& graph, const Grouping& grouping, const FusionOptions& options,
               const std::optional<Processor>& processor, Precision precision,
               FusionReport& report) {
  const bool gpu = processor && processor->gpu;
  const auto users = users_in(graph);
  const std::set<const Node*> shared = shared_nodes(grouping.groups);
  std::map<Value, int> homes;
  for (const Group& group : grouping.groups) {
    if (const std::optional<Control>& control = group.anchor->control) {
      for (size_t i = 0; i < group.regions.size(); ++i) {
        add_graph(*control->regions[i].body, group.regions[i], options, processor, precision,
                  report);
      }
      continue;
    }
    FusedOperation fused = describe(group, shared);
    if (processor && (gpu || group.has(Family::contraction)))
      add_schedule(fused, group, *processor, {}, precision);
    Validation validation = validate_fusion(fused, graph, users);
    ensure(validation.errors.empty(), "the group of {} is invalid: {}", group.anchor->describe(),
           fmt::join(validation.errors, "; "));
    report.kernels += static_cast<int>(group.outputs_by_shape().size());
    FusionReport::Entry& entry = report.groups.emplace_back(entry_for(group));
    if (gpu) entry.geometry = fused.ir.compute;
    entry.instruction = fused.kernel.instruction;
    entry.notes = fused.kernel.notes;
    const Node& anchor = *group.anchor;
    if (!anchor.access.note.empty() && !(gpu ? anchor.op->gpu_schedule : anchor.op->schedule)) {
      entry.notes.push_back(anchor.access.note);
    }
    if (entry.launches_saved > 0 ||
        fused.ir.compute.shared_bytes > runtime::portable_shared_bytes) {
      entry.warnings = std::move(validation.warnings);
    }
    add_edges(group, homes, report);
    for (const Value& output : group.outputs)
      homes[output] = static_cast<int>(report.groups.size()) - 1;
    if (options.trace_gather_concat_fusion || runtime::read_environment().trace_gather_concat)
      trace_gather_concat(group);
  }
  std::set<std::pair<std::vector<std::string>, std::string>> listed;
  for (const auto& [producer, consumer, reason] : grouping.unfused_edges) {
    std::vector<std::string> names{producer->name};
    if (consumer->name != producer->name) names.push_back(consumer->name);
    if (listed.emplace(names, reason).second) report.refused.push_back({names, reason});
  }
}

/// `words`, separated by commas, on indented lines.
/// A name that has a control character is quoted and escaped, so that it cannot pass for a line.
std::vector<std::string> printable(std::vector<std::string> names) {
  for (std::string& name : names) {
    if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; }))
      name = fmt::format("{:?}", name);
  }
  return names;
}

std::string paragraph(const std::vector<std::string>& words) {
  constexpr size_t columns = 96;
  std::string text;
  size_t line_start = 0;
  for (const std::string& word : words) {
    if (!text.empty()) text += ',';
    if (text.empty() || text.size() - line_start + word.size() > columns) {
      line_start = text.size();
      text += "\n     ";
    }
    text += ' ' + word;
  }
  return text + '\n';
}

}  // namespace

std::optional<std::string> FusionReport::why_apart(const std::vector<std::string>& nodes) const {
  const auto holds = [](const auto& entry, const std::string& name) {
    return std::ranges::count(entry.nodes, name) > 0;
  };
  std::vector<std::string> places;
  std::set<std::string> neighbours;  // all that share a group with one of the nodes
  for (const std::string& name : nodes) {
    const auto home = std::ranges::find_if(groups, [&](const Entry& e) { return holds(e, name); });
    if (home == groups.end()) {
      return fmt::format("no kernel has a node {:?}: there is none, or it is a view or a constant",
                         name);
    }
    places.push_back(fmt::format("{:?} is in group {}", name, home - groups.begin() + 1));
    neighbours.insert(home->nodes.begin(), home->nodes.end());
  }
  for (const Entry& entry : groups) {
    if (std::ranges::all_of(nodes, [&](const std::string& name) { return holds(entry, name); })) {
      return std::nullopt;
    }
  }
  std::string text = fmt::to_string(fmt::join(places, ", "));
  for (const auto& [names, reason] : refused) {
    if (std::ranges::all_of(names,
                            [&](const std::string& name) { return neighbours.contains(name); })) {
      return fmt::format("{}; {}: {}", text, fmt::join(names, " -> "), reason);
    }
  }
  return text;
}

FusionReport report(const Prepared& prepared, const Grouping& grouping,
                    const FusionOptions& options, const std::optional<Processor>& processor,
                    Precision precision) {
  FusionReport report{.refused = prepared.rejected};
  add_graph(prepared.graph, grouping, options, processor, precision, report);
  return report;
}

std::vector<const Group*> kernel_groups(const Grouping& grouping) {
  std::vector<const Group*> all;
  for (const Group& group : grouping.groups) {
    for (const Grouping& region : group.regions) all = joined(all, kernel_groups(region));
    if (!group.anchor->control) all.push_back(&group);
  }
  return all;
}

std::string to_string(const FusionReport& report) {
  std::string text = fmt::format("{} kernel{}\n", report.kernels, report.kernels == 1 ? "" : "s");
  int number = 0;
  for (const FusionReport::Entry& entry : report.groups) {
    text += fmt::format("{:4}. {} -> {}", ++number, entry.pattern, fmt::join(entry.outputs, ", "));
    if (entry.launches_saved > 0) {
      text += fmt::format("; score {}, saves {} launch{} and {} bytes", entry.score,
                          entry.launches_saved, entry.launches_saved == 1 ? "" : "es",
                          entry.bytes_saved);
    }
    text += paragraph(printable(entry.nodes));
    if (const std::optional<FusionIr::Compute>& grid = entry.geometry) {
      text += fmt::format("      {} blocks of {} threads, {} shared bytes{}{}\n", grid->blocks,
                          grid->threads_per_block, grid->shared_bytes,
                          entry.instruction.empty() ? "" : ", ", entry.instruction);
    } else if (!entry.instruction.empty()) {
      text += fmt::format("      {}\n", entry.instruction);
    }
    for (const std::string& warning : entry.warnings)
      text += fmt::format("      warning: {}\n", warning);
    for (const std::string& note : entry.notes) text += fmt::format("      note: {}\n", note);
  }
  if (!report.refused.empty()) text += "not fused\n";
  for (const auto& [nodes, reason] : report.refused) {
    text += fmt::format("      {}: {}\n", fmt::join(printable(nodes), " -> "), reason);
  }
  return text;
}

}  // namespace fusewright
