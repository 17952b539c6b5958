// Compiles whole graphs for the GPU bundle, and works out their references:
//
//     gpu_cases TARGET FOLDER [examples] [MODEL.onnx…]
//
// It writes cases.so, which has the C API of each, their weights, and cases.json, which says where
// in cases.bin their inputs and expected outputs are.
#include <iostream>
#include <nlohmann/json.hpp>

#include <fusewright/dsl/reference.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/generators/files.h>
#include <fusewright/generators/library.h>
#include <fusewright/generators/process.h>
#include <fusewright/generators/sample_inputs.h>
#include <fusewright/ops/nn.h>

namespace fusewright {
namespace {

using Json = nlohmann::ordered_json;

class CaseWriter {
 public:
  CaseWriter(Gpu gpu, std::filesystem::path folder)
      : gpu_(std::move(gpu)), folder_(std::move(folder)) {
    make_directories(folder_);
  }

  void add(const std::string& name, const Graph& graph, CompileOptions options = {}) {
    options.gpu = gpu_;
    const CompiledModel model = compile(graph, options);
    for (const std::string& file : write_library(model, scratch_.path(), name)) {
      if (file.ends_with(".weights")) std::filesystem::copy(scratch_ / file, folder_ / file);
    }
    link_ = joined(link_, {"-u", name + "_run", scratch_ / ("lib" + name + ".a")});

    Json& entry = cases_[name] = {{"symbols", model.signature.symbols}, {"inputs", Json::array()}};
    entry["dims"] = Json::object();
    Dim::Bindings dims;
    for (const std::string& symbol : model.signature.symbols) {
      const int size = symbol == "keys" ? 600 : std::array{67, 15, 33}[dims.size() % 3];
      dims[symbol] = size;
      entry["dims"][symbol] = size;
    }
    const Feed feed = sample_inputs(graph, {}, dims);
    for (const auto& [input, type] : model.signature.inputs) {
      entry["inputs"].push_back(store(input, feed.at(input)));
    }
    auto output = graph.outputs().begin();
    for (const Array& expected : evaluate_reference(graph, feed)) {
      entry["outputs"].push_back(store(output++->name, expected));
    }
  }

  void finish() const {
    write_file(folder_ / "cases.json", {cases_.dump(1)});
    write_file(folder_ / "cases.bin", {data_});
    const auto [status, output] =
        run_process(joined(link_, {"-lpthread", "-lm", "-ldl", "-o", folder_ / "cases.so"}));
    require(status == 0, "cc failed: {}", output);
  }

 private:
  Json store(const std::string& name, const Array& array) {
    const Tolerance tolerance = reference_tolerance(array);
    Json place{{"name", name},
               {"dtype", to_string(array.dtype())},
               {"offset", data_.size()},
               {"bytes", array.bytes()},
               {"relative", tolerance.relative},
               {"absolute", tolerance.absolute}};
    data_.append(static_cast<const char*>(array.data()), array.bytes());
    return place;
  }

  Gpu gpu_;
  std::filesystem::path folder_;
  ScratchDirectory scratch_;
  std::vector<std::string> link_{"cc", "-shared", "-s"};
  Json cases_;
  std::string data_;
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
void add_examples(CaseWriter& writer) {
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
  CaseWriter writer(parse_gpu(argv[1]), argv[2]);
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
