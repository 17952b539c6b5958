// Writes the SparseFlow library's device source, which is one text for every GPU:
//
//     sparseflow_device_source DRIVER OUTPUT
//
// DRIVER is gather_concat_device.h. An OUTPUT that would not change is left as it is.
#include <Halide.h>

#include <algorithm>
#include <iostream>
#include <map>

#include <fusewright/dsl/halide/legalize.h>
#include <fusewright/dsl/lower.h>
#include <fusewright/fusion/merge.h>
#include <fusewright/fusion/schedule.h>
#include <fusewright/generators/gpu/print.h>
#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/kernel/kernel_abi.h>
#include <fusewright/generators/sparseflow/graphs.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/runtime/gpu/limits.h>
#include <fusewright/runtime/sparseflow/patterns.h>

namespace fusewright::sparseflow {
namespace {

using Names = std::vector<std::string>;

/// The one launch of a graph of one op, with exactly the parameters `order`: names of inputs and of
/// symbols, "out", and "stride", which is that of the output's first axis.
gpu::Launch launch_of(const Graph& high, GpuStyle style, const Names& order) {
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
  Kernel kernel(trace, {merge(only, inputs, only.outputs), only.anchor, any, {}, {}, style});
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

std::string matmul_kernels(DType dtype) {
  const Names order{"a", "b", "out", "mask", "M", "N", "K"};
  const std::string parameters =
      fmt::format("const {0}* A, const {0}* B, {0}* C, const i32* rowMask, i32 M, i32 N, i32 K",
                  dtype == DType::f32 ? "f32" : "u16");
  const std::string plain = fmt::format("matmul_{}", dtype);
  std::string source =
      '\n' + gpu::print_for_any_geometry(
                 launch_of(matmul_graph(dtype, 2, 4), GpuStyle::any_geometry, order), plain);
  std::map<int, int> threads;  // by sparsity, which is all of a pattern that the tiles depend on
  for (const auto [n, m] : patterns) {
    const std::string tiled = fmt::format("tiles_1_{}_{}", m / n, dtype);
    if (!threads.contains(m / n)) {
      const gpu::Launch launch =
          launch_of(matmul_graph(dtype, n, m), GpuStyle::matrix_instructions, order);
      source += '\n' + gpu::print_for_blocks(launch, tiled);
      threads[m / n] = launch.threads;
    }
    const std::string name = fmt::format("sparseflow_gpu_matmul_{}_{}_{}", n, m, dtype);
    source +=
        entry(name, any_threads, parameters, plain + "(fw_stride(), A, B, C, rowMask, M, N, K)");
    source +=
        entry(name + "_tiled", threads[m / n], parameters, tiled + "(A, B, C, rowMask, M, N, K)");
  }
  return source;
}

std::string gather_kernels(std::string_view driver) {
  const Names order{"table", "ids", "out", "rows", "width", "batch", "lookups", "stride"};
  std::string source;
  for (const DType bits : {DType::u32, DType::u16}) {
    source +=
        '\n' + gpu::print_for_any_geometry(
                   launch_of(gather_graph(bits), GpuStyle::any_geometry, order), "gather_rows");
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
  require(argc == 3, "usage: sparseflow_device_source DRIVER OUTPUT");
  std::string source = gpu::prelude();
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    source += sparseflow::matmul_kernels(dtype);
  }
  source += sparseflow::gather_kernels(map_file(argv[1]).bytes);
  if (!std::filesystem::exists(argv[2]) || map_file(argv[2]).bytes != source) {
    write_file(argv[2], {source});
  }
  return 0;
} catch (const Halide::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
