#include <fusewright/fusion/report.h>

#include <algorithm>

namespace fusewright {
namespace {

std::string pattern_of(const Group& group) {
  const auto has = [&](Family family) {
    return std::ranges::any_of(group.nodes,
                               [&](const Node* n) { return n->access.family == family; });
  };
  if (has(Family::join)) return has(Family::gather) ? "gather-concat" : "concat";
  for (const Family family : {Family::opaque, Family::contraction, Family::reduction,
                              Family::gather, Family::elementwise}) {
    if (has(family)) return name_of(family);
  }
  return name_of(Family::reindex);
}

/// Lowering gives one name to several nodes.
std::vector<std::string> names_of(const std::vector<const Node*>& nodes) {
  std::vector<std::string> names;
  for (const Node* node : nodes) {
    if (std::ranges::count(names, node->name) == 0) names.push_back(node->name);
  }
  return names;
}

/// `words`, separated by commas, on indented lines.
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

FusionReport report(const Grouping& grouping) {
  FusionReport report;
  for (const Group& group : grouping.groups) {
    for (const Grouping& region : group.regions) {
      const FusionReport inner = fusewright::report(region);
      report.kernels += inner.kernels;
      std::ranges::copy(inner.groups, std::back_inserter(report.groups));
      std::ranges::copy(inner.refused, std::back_inserter(report.refused));
    }
    if (group.anchor->control) continue;
    report.kernels += static_cast<int>(group.outputs_by_shape().size());
    auto& entry = report.groups.emplace_back(pattern_of(group), names_of(group.nodes));
    for (const Value& output : group.outputs) entry.outputs.push_back(output.type());
  }
  for (const auto& [producer, consumer, reason] : grouping.refusals) {
    report.refused.push_back({names_of({producer, consumer}), reason});
  }
  return report;
}

std::string to_string(const FusionReport& report) {
  std::string text = fmt::format("{} kernel{}\n", report.kernels, report.kernels == 1 ? "" : "s");
  int number = 0;
  for (const auto& [pattern, nodes, outputs] : report.groups) {
    text += fmt::format("{:4}. {} -> {}{}", ++number, pattern, fmt::join(outputs, ", "),
                        paragraph(nodes));
  }
  if (!report.refused.empty()) text += "not fused\n";
  for (const auto& [nodes, reason] : report.refused) {
    text += fmt::format("      {}: {}\n", fmt::join(nodes, " -> "), reason);
  }
  return text;
}

}  // namespace fusewright
