#include <map>

#include <fusewright/fusion/report/report.h>

namespace fusewright {
namespace {

/// A DOT string that shows `text` as it is.
std::string dot_string(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') result += '\\';
    if (c == '&') {
      result += "&amp;";
    } else {
      result += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
    }
  }
  return result + '"';
}

}  // namespace

std::string to_graphviz(const FusionReport& report) {
  std::string text = "digraph fusion {\n  node [shape=box, style=rounded];\n";
  std::map<std::pair<int, std::string>, size_t> ids;
  const auto declare = [&](int group, const std::string& name, const char* style) {
    const auto [entry, is_new] = ids.try_emplace({group, name}, ids.size());
    if (is_new)
      text += fmt::format("    n{} [label={}{}];\n", entry->second, dot_string(name), style);
    return entry->second;
  };
  for (int i = 0; i < std::ssize(report.groups); ++i) {
    const FusionReport::Entry& entry = report.groups[i];
    text +=
        fmt::format("  subgraph cluster_{} {{\n    label={};\n", i,
                    dot_string(fmt::format("{}. {}, score {}", i + 1, entry.pattern, entry.score)));
    for (const std::string& name : entry.nodes) declare(i, name, "");
    text += "  }\n";
  }
  std::map<std::vector<std::string>, std::string> reasons;
  for (const auto& [nodes, reason] : report.refused) reasons.emplace(nodes, reason);
  for (const auto& [from, to, from_group, to_group] : report.edges) {
    const size_t source = declare(from_group, from, ", shape=plaintext");
    const auto refused = reasons.find({from, to});
    text += fmt::format("  n{} -> n{}{};\n", source, ids.at({to_group, to}),
                        refused == reasons.end() || from_group == to_group
                            ? ""
                            : fmt::format(" [color=red, tooltip={}]", dot_string(refused->second)));
  }
  return text + "}\n";
}

}  // namespace fusewright
