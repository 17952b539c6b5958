// Writes the SparseFlow library's device source, which is one text for every GPU:
//
//     sparseflow_device_source DRIVER OUTPUT HOPPER
//
// DRIVER is gather_concat_device.h. HOPPER gets the products that need sm_90a. A file that would
// not change is left as it is.
#include <Halide.h>

#include <algorithm>
#include <iostream>
#include <map>

#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/lower.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/generators/gpu/print.h>
#include <fusewright/generators/gpu/print_template.h>
#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/kernel/lowering_passes.h>
#include <fusewright/generators/sparseflow/graphs.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/runtime/sparseflow/patterns.h>
#include <fusewright/runtime/sparseflow/tiles.h>

namespace fusewright::sparseflow {
namespace {

using Names = std::vector<std::string>;

/// The one launch of a graph of one op, with exactly the parameters `order`: names of inputs and of
/// symbols, "out", and "stride", which is that of the output's first axis.
gpu::Launch launch_of(const Graph& high, const Names& order) {
  const Graph graph = lower(high);
  const Group only = group(graph).groups.at(0);
  Trace trace;
  std::map<std::string, gpu::Parameter> parameters;
  std::vector<Halide::Argument> arguments;
  const auto size = [&](const std::string& name) {
    const Halide::Param<int32_t> value(name);
    arguments.push_back(value);
    parameters[name] = {value.name(), value.type()};
    return Expr(value);
  };
  for (const std::string& symbol : graph.symbols()) trace.bind(symbol, size(symbol));
  std::vector<Tensor> inputs;
  for (const Value& input : only.inputs) {
    inputs.push_back(trace.argument(input.type()));
    const Halide::Parameter& buffer = trace.buffers.back();
    arguments.emplace_back(buffer.name(), Halide::Argument::InputBuffer, buffer.type(),
                           buffer.dimensions(), Halide::ArgumentEstimates());
    parameters[input.label()] = {buffer.name(), buffer.type(), true};
  }

  // These schedules have no shuffles, so any GPU gives the same source.
  const Gpu any{"sm_80"};
  Kernel kernel(
      trace, {merge(only, inputs, only.outputs), only.anchor, any, {}, {}, GpuStyle::any_geometry});
  schedule(kernel, only);
  Halide::OutputImageParam out = kernel.output().output_buffer();
  lay_out_densely(out.parameter(), kernel.shape());
  if (std::ranges::count(order, "stride") > 0)
    out.dim(kernel.rank() - 1).set_stride(size("stride"));
  parameters["out"] = {out.name(), out.type(), false, true};
  legalize(kernel.output(), any);
  const Halide::Pipeline pipeline(kernel.output());
  add_lowering_passes(pipeline, any);

  const gpu::Launches launches = gpu::lower_launches(pipeline, arguments, any);
  ensure(launches.steps.size() == 1, "a kernel of the library must be one launch");
  gpu::Launch launch = launches.all.at(0);
  launch.parameters.clear();
  for (const std::string& name : order) launch.parameters.push_back(parameters.at(name));
  for (const gpu::Parameter& used : launches.all[0].parameters) {
    ensure(std::ranges::count(launch.parameters, used.name, &gpu::Parameter::name) == 1,
           "{} is no argument of the ABI", used.name);
  }
  return launch;
}

std::string entry(const std::string& name, int threads, const std::string& parameters,
                  const std::string& call) {
  return fmt::format("\nFW_KERNEL({1}) {0}({2}) {{\n  {3};\n}}\nFW_EXPORT({0})\n", name, threads,
                     parameters, call);
}

constexpr int any_threads = runtime::max_block_threads;

/// An instance of a GEMM template for the masked product, in terms of the ABI's parameters.
struct Tiled {
  /// Unless it is `aligned`, it assumes nothing of the sizes or the pointers.
  Tiled(const std::string& name, const Graph& high, const Gpu& gpu, GpuStyle style, bool aligned,
        const Config& knobs = {}) {
    const Graph graph = lower(high);
    const Group only = group(graph).groups.at(0);
    Trace trace(aligned ? std::optional(std::vector<bool>{}) : std::nullopt);
    const GroupInputs inputs(only, gpu);
    Kernel kernel(trace,
                  {merge(only, inputs.tensors, only.outputs), only.anchor, gpu, knobs, {}, style});
    schedule(kernel, only);
    ensure(kernel.templates().size() == 1 && !kernel.has_output(),
           "a kernel of the library must be one launch");
    const gpu::Template& instance = *kernel.templates()[0];
    launch = instance.launches.at(0);
    problem = gpu::print_problem(instance, name);

    std::map<std::string, std::string> parameters{{"a", "A"}, {"b", "B"}, {"mask", "rowMask"}};
    for (const auto& [buffer, position] : inputs.positions)
      parameters[buffer] = parameters.at(only.inputs[position].label());
    for (size_t i = 0; i < trace.symbols.size(); ++i)
      parameters[symbol_argument(i)] = trace.symbols[i];
    parameters[gpu::result_buffer(0, 1)] = "C";
    Names arguments(instance.tensor_maps.size(), "&map");
    for (const gpu::Field& field : gpu::fields_of(instance))
      arguments.push_back(parameters.at(field.name));
    call = fmt::format("{}({}{{{}}}, shared)", launch.routine, name, fmt::join(arguments, ", "));
  }

  gpu::Template::Launch launch;
  std::string problem, call;
};

std::string matmul_parameters(DType dtype) {
  return fmt::format("const {0}* A, const {0}* B, {0}* C, const i32* rowMask, i32 M, i32 N, i32 K",
                     dtype == DType::f32 ? "f32" : "u16");
}

std::string matmul_kernels(DType dtype) {
  const std::string parameters = matmul_parameters(dtype);
  const std::string plain = fmt::format("matmul_{}", dtype);
  std::string source =
      '\n' +
      gpu::print_for_any_geometry(
          launch_of(matmul_graph(dtype, 2, 4), {"a", "b", "out", "mask", "M", "N", "K"}), plain);
  // The template adapts to the GPU that it is compiled for, so any gives the same source.
  const auto tiled = [&](const std::string& name, int n, int m, bool aligned) {
    const Tiled made(name, matmul_graph(dtype, n, m), {"sm_80"}, GpuStyle::portable_tiles, aligned);
    source += made.problem;
    return made.call;
  };
  const std::string unaligned = tiled(fmt::format("Unaligned_{}", dtype), 2, 4, false);
  std::map<int, std::string>
      aligned;  // by sparsity, which is all of a pattern that the tiles depend on
  for (const auto [n, m] : patterns) {
    if (!aligned.contains(m / n))
      aligned[m / n] = tiled(fmt::format("Aligned_1_{}_{}", m / n, dtype), n, m, true);
    const std::string name = fmt::format("sparseflow_gpu_matmul_{}_{}_{}", n, m, dtype);
    source +=
        entry(name, any_threads, parameters, plain + "(fw_stride(), A, B, C, rowMask, M, N, K)");
    source += entry(
        name + "_tiled", tiled_threads, parameters,
        fmt::format(
            "FW_SHARED(u8, shared, {});\n"
            "  if ((u64(A) | u64(B) | u64(C)) % 16 == 0 && (N | K) % {} == 0) return {};\n  {}",
            runtime::portable_shared_bytes, 16 / size_of(dtype), aligned[m / n], unaligned));
  }
  return source;
}

/// For the launchers, which must pass what `hopper_tile` says.
std::string hopper_kernels(DType dtype) {
  std::string source;
  const HopperTile tile = hopper_tile(size_of(dtype));
  for (const int sparsity : {2, 4}) {
    const std::string name = fmt::format("sparseflow_wgmma_1_{}_{}", sparsity, dtype);
    const Tiled made("Problem_" + name, matmul_graph(dtype, 4 / sparsity, 4), {"sm_90a"},
                     GpuStyle::plain, true,
                     {{"wgmma", 1}, {"block_m", tile.rows}, {"block_n", tile.columns}});
    ensure(made.launch.threads == tile.threads && made.launch.shared_bytes == tile.shared_bytes,
           "the launchers are out of step with {}", name);
    source += made.problem +
              entry(name, tile.threads,
                    (tile.has_tensor_map ? "FW_GRID_CONSTANT const FwTensorMap map, " : "") +
                        matmul_parameters(dtype),
                    "FW_DYNAMIC_SHARED(shared);\n  " + made.call);
  }
  return source;
}

void write_if_changed(const char* path, const std::string& text) {
  if (!std::filesystem::exists(path) || map_file(path).bytes != text) write_file(path, {text});
}

std::string gather_kernels(std::string_view driver) {
  const Names order{"table", "ids", "out", "rows", "width", "batch", "lookups", "stride"};
  std::string source;
  for (const DType bits : {DType::u32, DType::u16}) {
    source +=
        '\n' + gpu::print_for_any_geometry(launch_of(gather_graph(bits), order), "gather_rows");
  }
  source += '\n';
  source += driver;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    const auto add = [&](char count, const char* segments, const char* call) {
      source += entry(
          fmt::format("sparseflow_gpu_gather_concat_{}_{}", count, dtype), any_threads,
          fmt::format("{}, u{}* out, i64 batch, i32* bad_id", segments, 8 * size_of(dtype)), call);
    };
    add('2', "FwSegment a, FwSegment b", "fw_gather_each(out, batch, bad_id, a, b)");
    add('3', "FwSegment a, FwSegment b, FwSegment c",
        "fw_gather_each(out, batch, bad_id, a, b, c)");
    add('n', "const FwSegment* segments, i32 count",
        "fw_gather_list(out, batch, bad_id, segments, count)");
  }
  return source;
}

}  // namespace
}  // namespace fusewright::sparseflow

int main(int argc, char** argv) try {
  using namespace fusewright;
  require(argc == 4, "usage: sparseflow_device_source DRIVER OUTPUT HOPPER");
  std::string source = gpu::prelude() + gpu::template_library();
  std::string hopper = source;
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    source += sparseflow::matmul_kernels(dtype);
    hopper += sparseflow::hopper_kernels(dtype);
  }
  sparseflow::write_if_changed(argv[2],
                               source + sparseflow::gather_kernels(map_file(argv[1]).bytes));
  sparseflow::write_if_changed(argv[3], hopper);
  return 0;
} catch (const Halide::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
