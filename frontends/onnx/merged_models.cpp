#include <fusewright/frontends/onnx/merged_models.h>

#include <algorithm>

namespace fusewright::onnx {
namespace {

enum Reader : uint8_t { then_branch = 1, else_branch = 2, main_graph = 4 };
using Readers = std::map<std::string, int>;

void note_reads(const GraphProto& graph, Reader reader, Readers& readers) {
  for (const ValueInfo& output : graph.outputs) readers[output.name] |= reader;
  for (const NodeProto& node : graph.nodes) {
    for (const std::string& input : node.inputs) readers[input] |= reader;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* body = std::get_if<std::shared_ptr<const GraphProto>>(&attribute);
      if (body == nullptr) continue;
      const Reader branch = name == "then_branch" ? then_branch : else_branch;
      note_reads(**body, reader == main_graph && node.op() == "If" ? branch : reader, readers);
    }
  }
}

std::vector<std::string*> dim_names(ValueInfo& input) {
  std::vector<std::string*> names;
  if (!input.shape) return names;
  for (auto& extent : *input.shape) {
    if (auto* name = std::get_if<std::string>(&extent)) names.push_back(name);
  }
  return names;
}

}  // namespace

void separate_dims_of_branches(GraphProto& graph) {
  if (std::ranges::count(graph.nodes, "If", &NodeProto::op) != 1) return;
  Readers readers;
  note_reads(graph, main_graph, readers);
  std::map<std::string, std::set<int>> readers_of_dim;
  for (ValueInfo& input : graph.inputs) {
    for (const std::string* name : dim_names(input))
      readers_of_dim[*name].insert(readers[input.name]);
  }
  for (ValueInfo& input : graph.inputs) {
    for (std::string* name : dim_names(input)) {
      if (readers[input.name] == then_branch && !is_unknown_dim(*name) &&
          readers_of_dim[*name] == std::set<int>{then_branch, else_branch}) {
        *name += "_then";
      }
    }
  }
}

}  // namespace fusewright::onnx
