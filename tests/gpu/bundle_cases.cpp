// Compiles whole graphs for the GPU bundle, and works out their references:
//
//     gpu_cases TARGET FOLDER [examples] [MODEL.onnx…]
#include <iostream>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/tuning/cases.h>
#include <fusewright/ops/nn.h>

namespace fusewright {
namespace {

class Cases {
 public:
  Cases(Gpu gpu, const std::filesystem::path& folder) : gpu_(std::move(gpu)), writer_(folder) {}

  void add(const std::string& name, const Graph& graph, CompileOptions options = {}) {
    options.gpu = gpu_;
    Dim::Bindings dims;
    for (const std::string& symbol : graph.symbols()) {
      const int size = symbol == "keys" ? 600 : std::array{67, 15, 33}[dims.size() % 3];
      dims[symbol] = size;
    }
    const Feed feed = sample_inputs(graph, {}, dims);
    writer_.add(name, compile(graph, options), dims, Reference(graph, feed));
  }

  void finish() const { writer_.finish(); }

 private:
  Gpu gpu_;
  gpu::CaseWriter writer_;
};

/// Bad ids give zeros, as in the library's kernel that this is timed beside.
Graph two_lookups() {
  Graph g;
  const Value a = g.input("a", f32({"rows", 128}));
  const Value b = g.input("b", f32({"rows", 128}));
  const Value first = gather(a, g.input("a_ids", i64({"batch"})), 0, BadIds::zeros);
  g.output("y", concat({first, gather(b, g.input("b_ids", i64({"batch"})), 0, BadIds::zeros)}, 1));
  return g;
}

Graph long_rows() {
  Graph g;
  const Value queries = g.input("queries", f32({1, 2, "n", 16}));
  const Value keys = g.input("keys", f32({1, 2, "keys", 16}));
  g.output("attention", attention(queries, keys, keys));
  g.output("softmax", softmax(matmul(-queries, transpose(keys, {0, 1, 3, 2}))));
  return g;
}

/// Several to a graph, so that their kernels compile side by side.
void add_examples(Cases& writer) {
  constexpr size_t ops_in_a_graph = 16;
  const std::vector<const OpDef*> ops = registered_ops();
  for (size_t first = 0; first < ops.size(); first += ops_in_a_graph) {
    Graph graph;
    for (const OpDef* op :
         std::span(ops).subspan(first, std::min(ops_in_a_graph, ops.size() - first))) {
      for (const Example& example : op->examples) {
        std::vector<Value> operands;
        operands.reserve(example.operands.size());
        for (const TensorType& type : example.operands) {
          operands.push_back(graph.input(fmt::format("x{}", graph.inputs().size()), type));
        }
        for (const Value& result : graph.apply(*op, operands, example.attrs)) {
          if (signature_of(graph).depends_on_data(result.type())) continue;
          graph.output(fmt::format("{} {}", op->name, graph.outputs().size()), result);
        }
      }
    }
    writer.add("examples_from_" + ops[first]->name, graph);
  }
}

}  // namespace
}  // namespace fusewright

int main(int argc, char** argv) try {
  using namespace fusewright;
  require(argc >= 3, "usage: gpu_cases TARGET FOLDER [examples] [MODEL.onnx…]");
  Cases writer(parse_gpu(argv[1]), argv[2]);
  writer.add("fused", two_lookups());
  writer.add("unfused", two_lookups(), {.fusion = {.enable_fusion = false}});
  writer.add("long_rows", long_rows(),
             {.knobs = {{"row_threads", 256}, {"thread_rows", 8}, {"thread_columns", 8}}});
  for (int i = 3; i < argc; ++i) {
    if (std::string(argv[i]) == "examples") {
      add_examples(writer);
    } else {
      writer.add(fmt::format("model_{}", i), import_onnx(argv[i]));
    }
  }
  writer.finish();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
