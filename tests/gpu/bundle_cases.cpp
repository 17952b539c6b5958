// Compiles whole graphs for the GPU bundle, and works out their references:
//
//     gpu_cases TARGET FOLDER [examples] [timings] [MODEL.onnx…]
#include <iostream>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/frontends/onnx/import.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/tuning/cases.h>
#include <fusewright/ops/nn.h>

#include "gpu/bundle_networks.h"

namespace fusewright {
namespace {

class Cases {
 public:
  Cases(Gpu gpu, const std::filesystem::path& folder) : gpu_(std::move(gpu)), writer_(folder) {}

  void add(const std::string& name, const Graph& graph, CompileOptions options = {}) {
    options.gpu = gpu_;
    Dim::Bindings dims;
    for (const std::string& symbol : graph.symbols()) {
      const int size = std::array{67, 15, 33}[dims.size() % 3];
      dims[symbol] = size;
    }
    const Feed feed = sample_inputs(graph, {}, dims);
    writer_.add(name, compile(graph, options), dims, Reference(graph, feed, options.precision));
  }

  void add_made_up(const std::string& name, const Graph& graph) {
    const auto is_integer = [](Value input) { return !is_float(input.dtype()); };
    const bool has_integers = std::ranges::any_of(graph.inputs(), is_integer);
    writer_.add_made_up(name, compile(graph, {.gpu = gpu_}),
                        has_integers ? sample_inputs(graph, {}, {}) : Feed());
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

/// Each case, and on a GPU that has both kinds of template, each again without wgmma.
void add_templates(Cases& writer, const Gpu& gpu) {
  for (const test::TemplateCase& each : test::template_cases()) {
    CompileOptions options{.knobs = each.knobs, .precision = each.precision};
    writer.add(each.name, each.graph(), options);
    if (!gpu.has_wgmma() || (each.routine != "fw_gemm" && each.routine != "fw_flash")) continue;
    options.knobs["wgmma"] = 0;
    writer.add(each.name + "_multistage", each.graph(), options);
  }
}

/// timings.py reads the sizes from the names.
void add_timings(Cases& writer) {
  using test::input;
  const auto add_gemm = [&](const char* kind, DType dtype, int side) {
    Graph g;
    const Value a = input(g, dtype, {side, side});
    Value y = matmul(a, input(g, dtype, {side, side}));
    if (kind == std::string("fused")) y = gelu(y + input(g, dtype, {side}));
    if (kind == std::string("fused")) y = y + input(g, dtype, {side, side});
    g.output("y", y);
    writer.add_made_up(fmt::format("time_{}_{}_{}", kind, dtype, side), g);
  };
  for (const int side : {512, 1024, 2048, 4096, 8192}) add_gemm("gemm", DType::f16, side);
  for (const int side : {512, 4096}) add_gemm("gemm", DType::f32, side);
  for (const int side : {1024, 4096}) add_gemm("fused", DType::f16, side);
  for (const int width : {64, 128}) {
    for (const bool causal : {false, true}) {
      Graph g;
      std::vector<Value> operands;
      operands.reserve(3);
      for (int i = 0; i < 3; ++i)
        operands.push_back(input(g, DType::f16, {4, 2048 / width, 4096, width}));
      g.output("y", attention(operands[0], operands[1], operands[2], {}, {.causal = causal}));
      writer.add_made_up(fmt::format("time_{}_f16_{}", causal ? "causal" : "attention", width), g);
    }
  }
  writer.add_made_up("time_minilm_f16_8", test::minilm(8, 128));
  writer.add_made_up("time_resnet18_f16_8", test::resnet18(8, 224));
  writer.add_made_up("time_distilgpt2_f16_8", test::distilgpt2(8, 128));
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
  require(argc >= 3, "usage: gpu_cases TARGET FOLDER [examples] [timings] [MODEL.onnx…]");
  Cases writer(parse_gpu(argv[1]), argv[2]);
  writer.add("fused", two_lookups());
  writer.add("unfused", two_lookups(), {.fusion = {.enable_fusion = false}});
  add_templates(writer, parse_gpu(argv[1]));
  for (int i = 3; i < argc; ++i) {
    if (std::string(argv[i]) == "examples") {
      add_examples(writer);
    } else if (std::string(argv[i]) == "timings") {
      add_timings(writer);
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
