#include <fusewright/frontends/onnx/refusals.h>

#include <fusewright/dsl/error.h>

namespace fusewright::onnx {

void Refusals::add_unsupported(const std::string& op, const std::string& node) {
  unsupported_.try_emplace(op, node).first->second.nodes.insert(node);
}

void Refusals::add_problem(const std::string& op, const std::string& node,
                           const std::string& message) {
  const bool names_node = message.find(fmt::format(" {:?}: ", node)) != std::string::npos;
  const std::string line = names_node ? message : fmt::format("{} {:?}: {}", op, node, message);
  problems_.try_emplace(op, line).first->second.nodes.insert(node);
}

void Refusals::throw_any() const {
  std::vector<std::string> lines;
  lines.reserve(unsupported_.size() + problems_.size());
  for (const auto& [op, entry] : unsupported_) {
    const size_t count = entry.nodes.size();
    const bool has_domain = op.find("::") != std::string::npos;
    lines.push_back(fmt::format("{} is not supported: {} {} {:?}{}", op, count,
                                count == 1 ? "node," : "nodes, such as", entry.example,
                                has_domain ? "; a plug-in can define it" : ""));
  }
  for (const auto& [op, entry] : problems_) {
    const size_t others = entry.nodes.size() - 1;
    lines.push_back(others == 0 ? entry.example
                                : fmt::format("{} (and {} more of {})", entry.example, others, op));
  }
  if (lines.size() == 1) fail("{}", lines[0]);
  require(lines.empty(), "\n  {}", fmt::join(lines, "\n  "));
}

}  // namespace fusewright::onnx
