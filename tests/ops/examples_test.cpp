// Every example of every registered op, compiled and checked against its reference.
#include "support.h"

namespace fusewright::test {
namespace {

Graph graph_of(const OpDef& op, const Example& example) {
  Graph graph;
  for (const TensorType& type : example.operands) {
    graph.input(fmt::format("x{}", graph.inputs().size()), type);
  }
  for (const Value& result : graph.apply(op, graph.inputs(), example.attrs)) {
    graph.output(fmt::format("y{}", graph.outputs().size()), result);
  }
  return graph;
}

/// Nothing, one, and sizes on either side of the vectors and tiles; then each symbol empty alone.
std::vector<Dim::Bindings> awkward_sizes(const std::vector<std::string>& symbols) {
  if (symbols.empty()) return {{}};
  const std::vector<int> extents{1, 67, 15, 33};
  std::vector<Dim::Bindings> sizes(extents.size() + symbols.size());
  for (size_t s = 0; s < symbols.size(); ++s) {
    for (size_t i = 0; i < extents.size(); ++i) {
      sizes[i][symbols[s]] = extents[(i + s) % extents.size()];
    }
    for (size_t i = 0; i < symbols.size(); ++i) {
      sizes[extents.size() + i][symbols[s]] = i == s ? 0 : 7;
    }
  }
  return sizes;
}

TEST_SUITE("ops") {
  TEST_CASE(
      "every op's examples match the reference on every instruction set and the GPU emulator") {
    std::vector<CompileOptions> settings{{.gpu = parse_gpu("gpu-emulator")}};
    for (const Isa isa : runnable_isas()) settings.push_back({.isas = {isa}});
    for (const OpDef* op : registered_ops()) {
      if (op->name.starts_with("test_")) continue;
      SUBCASE(op->name.c_str()) {
        CHECK(!op->examples.empty());
        for (const Example& example : op->examples) {
          const Graph graph = graph_of(*op, example);
          INFO(to_string(graph));
          CHECK_NOTHROW(check_against_reference(graph, awkward_sizes(graph.symbols()), settings));
        }
      }
    }
  }
}

}  // namespace
}  // namespace fusewright::test
