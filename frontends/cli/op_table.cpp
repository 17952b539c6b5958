#include <algorithm>

#include <fusewright/frontends/cli/arguments.h>
#include <fusewright/frontends/onnx/import.h>

namespace fusewright::cli {
namespace {

/// The loop structure of a primitive, or the primitives of a composite, in its first example.
std::string nature_of(const OpDef& op) {
  if (op.examples.empty()) return op.algorithm ? "primitive" : "composite";
  Graph graph(op.algorithm ? Graph::Level::high : Graph::Level::mid);
  for (const TensorType& type : op.examples[0].operands) {
    graph.input(std::to_string(graph.inputs().size()), type);
  }
  const Value result = graph.apply(op, graph.inputs(), op.examples[0].attrs)[0];
  if (op.algorithm) return op.view ? "view" : name_of(result.node().access.family);
  std::set<std::string> parts;
  for (const Node& node : graph.nodes()) {
    if (node.op != nullptr) parts.insert(node.op->name);
  }
  return fmt::format("composed of {}", fmt::join(parts, ", "));
}

std::string attributes_of(const OpDef& op) {
  std::vector<std::string> entries;
  for (const auto& [name, attr] : op.complete({})) {
    const auto* number = std::get_if<double>(&attr);
    entries.push_back(fmt::format(
        "`{}={}`", name, number != nullptr ? fmt::format("{:g}", *number) : to_string(attr)));
  }
  return fmt::to_string(fmt::join(entries, " "));
}

}  // namespace

int list_ops(const Arguments& /*arguments*/) {
  fmt::print("# The ops\n\nThis page is the output of `fusewright ops`.\n\n");
  fmt::print("## ONNX ops that can be imported\n\n{}.\n\n", fmt::join(onnx_op_types(), ", "));
  fmt::print(
      "## Registered ops\n\nEach can be run as `op:NAME`, and added to a graph with `call`. Where "
      "an "
      "ONNX op is named, it has\nthe same operands and attributes.\n\n"
      "| Op | ONNX | Kind | Attributes, with their defaults |\n|---|---|---|---|\n");
  for (const OpDef* op : registered_ops()) {
    fmt::print("| `{}` | {} | {} | {} |\n", op->name, op->onnx, nature_of(*op), attributes_of(*op));
  }
  return 0;
}

}  // namespace fusewright::cli
