#include <fusewright/dsl/verify.h>

#include <algorithm>

#include <fusewright/dsl/rewrite.h>

namespace fusewright {
namespace {

/// The ops that one step of the node's own lowering gives, or nothing if it is mid-level.
std::optional<std::vector<std::string>> lowering_of(const Node& node) {
  if (!node.op->lower) return std::nullopt;
  Graph scratch = node.graph->successor(Graph::Level::high);
  std::vector<Value> operands;
  for (const Value& operand : node.operands) {
    const std::optional<Array>& constant = operand.node().constant;
    operands.push_back(constant ? scratch.constant(*constant)
                                : scratch.input(std::to_string(operands.size()), operand.type()));
  }
  if (node.op->lower(node.attrs, operands).empty()) return std::nullopt;
  std::vector<std::string> ops;
  for (const Node& part : scratch.nodes()) {
    if (part.op != nullptr) ops.push_back(part.op->name);
  }
  return ops;
}

void verify(const Graph& graph, const std::set<std::string>& given) {
  const std::vector<std::string> extents = graph.symbols();
  for (const std::string& symbol : free_symbols(graph)) {
    require(given.contains(symbol) || std::ranges::count(extents, symbol) > 0,
            "{:?} is no extent of any input", symbol);
  }
  for (const Node& node : graph.nodes()) {
    if (node.op == nullptr || node.enclosed) continue;
    require(!node.body, "{} is not mid-level: it lowers to its body", node.describe());
    if (node.control) {
      for (const Region& region : node.control->regions) {
        std::set<std::string> symbols{node.control->iteration};
        for (const auto& [symbol, size] : region.sizes) symbols.insert(symbol);
        verify(*region.body, symbols);
      }
    } else if (const auto ops = lowering_of(node)) {
      std::vector<TensorType> types;
      std::ranges::transform(node.operands, std::back_inserter(types), &Value::type);
      fail("{} on {} is not mid-level: it lowers to {}", node.describe(), fmt::join(types, ", "),
           ops->empty() ? "its operand" : fmt::to_string(fmt::join(*ops, ", ")));
    }
  }
}

}  // namespace

void verify_lowered(const Graph& graph) { verify(graph, {}); }

}  // namespace fusewright
