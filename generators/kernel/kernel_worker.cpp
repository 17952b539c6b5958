// Compiles one serialized pipeline to an object file:
//
//     kernel-worker PIPELINE OBJECT NAME PROCESSOR SCALARS DUMP
//                   [PRELUDE COMPILER… | AUTOSCHEDULER THREADS]
//
// The pipeline's first output is the kernel. Its second lists the extents, innermost first, of the
// input buffers in the order of their names, and then of the result. The kernel takes SCALARS int32
// arguments, then those inputs, then its outputs; all are dense.
//
// For a GPU the object is host code that launches what COMPILER makes of the device source, which
// starts with the file PRELUDE. The pipeline then has a last output, from `encode_host_steps`, and
// that alone if templates do all the work.
//
// Unless DUMP is empty, the lowered loops go to DUMP.stmt, and the code to DUMP.s, or to DUMP.cu
// and DUMP.image. Exit status 1 means that the pipeline was refused.
#include <Halide.h>
#include <dlfcn.h>
#include <sys/prctl.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>
#include <sstream>
#include <string>
#include <vector>

#include <fusewright/dsl/error.h>
#include <fusewright/dsl/halide/target.h>
#include <fusewright/dsl/processor.h>
#include <fusewright/generators/gpu/host.h>
#include <fusewright/generators/kernel/lowering_passes.h>
#include <fusewright/generators/kernel/no_bounds_asserts.h>
#include <fusewright/generators/kernel/worker_failure.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>
#include <fusewright/generators/support/scratch_on_signal.h>

namespace {

using namespace fusewright;
using Extents = std::span<const Halide::Expr>;

/// Halide ties the extents of a tuple's later buffers to the first, and refuses to be told so.
void lay_out(Halide::Parameter buffer, Extents extents, bool strides_only = false) {
  Halide::Expr stride = 1;
  for (int d = 0; d < buffer.dimensions(); ++d) {
    buffer.set_stride_constraint(d, stride);
    stride *= extents[d];
    if (strides_only) continue;
    buffer.set_min_constraint(d, 0);
    buffer.set_extent_constraint(d, extents[d]);
  }
}

std::vector<Halide::Argument> bind_arguments(const Halide::Func& kernel, Extents extents,
                                             int scalars) {
  std::vector<Halide::Argument> arguments;
  arguments.reserve(scalars);
  for (int i = 0; i < scalars; ++i) {
    arguments.push_back(Halide::Param<int32_t>("size" + std::to_string(i)));
  }
  std::map<std::string, Halide::Internal::InferredArgument> inputs;
  for (const auto& found : Halide::Internal::infer_arguments({}, {kernel.function()})) {
    if (found.arg.is_buffer()) inputs.emplace(found.arg.name, found);
  }
  for (const auto& [name, input] : inputs) {
    arguments.push_back(input.arg);
    lay_out(input.param, extents);
    extents = extents.subspan(input.param.dimensions());
  }
  const std::vector<Halide::OutputImageParam> outputs = kernel.output_buffers();
  for (size_t i = 0; i < outputs.size(); ++i) lay_out(outputs[i].parameter(), extents, i > 0);
  return arguments;
}

/// The sizes, which are constants, become its estimates.
void autoschedule(Halide::Pipeline pipeline, const Halide::Target& target, const std::string& name,
                  const std::string& threads) {
  keep_bounds_asserts();
  Halide::Func output = pipeline.outputs()[0];
  const Halide::Parameter result = output.output_buffers()[0].parameter();
  for (int d = 0; d < output.dimensions(); ++d) {
    output.set_estimate(output.args()[d], 0,
                        Halide::Internal::simplify(result.extent_constraint(d)));
  }
  for (auto input : Halide::Internal::infer_arguments({}, {output.function()})) {
    for (int d = 0; d < input.param.dimensions(); ++d) {
      input.param.set_min_constraint_estimate(d, 0);
      input.param.set_extent_constraint_estimate(
          d, Halide::Internal::simplify(input.param.extent_constraint(d)));
    }
  }
  // The plug-ins lie beside Halide's library.
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&Halide::get_host_target), &library);
  std::string file = fmt::format("libautoschedule_{}.so", name);
  std::ranges::transform(file, file.begin(), [](unsigned char c) { return std::tolower(c); });
  Halide::load_plugin(std::filesystem::path(library.dli_fname).parent_path() / file);
  static_cast<void>(pipeline.apply_autoscheduler(target, {name, {{"parallelism", threads}}}));
}

struct Job {
  explicit Job(const std::vector<std::string>& words)
      : funcs(Halide::deserialize_pipeline(words.at(1), {}).outputs()),
        name(words.at(3)),
        processor(parse_processor(words.at(4))),
        scalars(std::stoi(words.at(5))),
        dump(words.at(6)),
        rest(words.begin() + 7, words.end()) {}

  /// The kernel's pipeline, and its arguments.
  [[nodiscard]] std::pair<Halide::Pipeline, std::vector<Halide::Argument>> kernel() const {
    const auto arguments = bind_arguments(funcs.at(0), funcs.at(1).values().as_vector(), scalars);
    const Halide::Pipeline pipeline(funcs[0]);
    add_lowering_passes(pipeline, processor);
    return {pipeline, arguments};
  }

  std::vector<Halide::Func> funcs;
  std::string name;
  Processor processor;
  int scalars;
  std::string dump;
  std::vector<std::string> rest;
};

void add_gpu_kernel(const Job& job, Halide::Module& module) {
  gpu::HostCode code{job.processor.gpu.value(), job.scalars, job.funcs.back().values().as_vector()};
  if (job.funcs.size() > 1) {
    const auto [pipeline, arguments] = job.kernel();
    code.launches = gpu::lower_launches(pipeline, arguments, code.gpu);
  }
  const ScratchDirectory scratch;
  const std::string prefix = job.dump.empty() ? (scratch / "kernel").string() : job.dump;
  if (!job.dump.empty()) {
    std::ostringstream loops;
    loops << gpu::host_function(code, job.name).body;
    for (const gpu::Launch& launch : code.launches.all)
      loops << "\nfor each block and thread:\n" << launch.body;
    write_file(prefix + ".stmt", {loops.str()});
  }

  write_file(prefix + ".cu", {map_file(job.rest.at(0)).bytes, gpu::print_kernels(code.launches)});
  std::vector<std::string> command(job.rest.begin() + 1, job.rest.end());
  command.insert(command.end(), {prefix + ".cu", "-o", prefix + ".image"});
  run_tool(command);
  code.image = map_file(prefix + ".image").bytes;
  module.append(gpu::host_function(code, job.name));
}

void add_cpu_kernel(const Job& job, const Halide::Target& target, Halide::Module& module) {
  auto [pipeline, arguments] = job.kernel();
  if (!job.rest.empty()) autoschedule(pipeline, target, job.rest[0], job.rest.at(1));
  const Halide::Module lowered = pipeline.compile_to_module(arguments, job.name, target,
                                                            Halide::LinkageType::ExternalPlusArgv);
  for (const auto& function : lowered.functions()) module.append(function);
  for (const auto& buffer : lowered.buffers()) module.append(buffer);
}

[[noreturn]] void compile(const std::vector<std::string>& words) {
  const Job job(words);
  const Halide::Target target = kernel_target(job.processor.isa);
  // Lowering drops the checks of shapes. Those that are added after it, for memory that could not
  // be allocated or a launch that failed, must stay.
  Halide::Module module(job.name, target.without_feature(Halide::Target::NoAsserts));
  job.processor.gpu ? add_gpu_kernel(job, module) : add_cpu_kernel(job, target, module);
  module.set_any_strict_float(true);
  std::map<Halide::OutputFileType, std::string> outputs{{Halide::OutputFileType::object, words[2]}};
  if (!job.dump.empty() && !job.processor.gpu) {
    outputs[Halide::OutputFileType::stmt] = job.dump + ".stmt";
    outputs[Halide::OutputFileType::assembly] = job.dump + ".s";
  }
  module.compile(outputs);
  // The destructors would only free memory, which takes milliseconds.
  std::_Exit(0);
}

}  // namespace

int main(int argc, char** argv) try {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  remove_scratch_on_signals();
  configure_llvm();
  compile({argv, argv + argc});
} catch (const SystemError& error) {
  std::cerr << error.what();
  return worker_system_fault;
} catch (const std::bad_alloc&) {
  std::cerr << "out of memory while compiling it";
  return 1;
} catch (const Error& error) {
  std::cerr << error.what();
  return 1;
} catch (const Halide::CompileError& error) {
  std::cerr << halide_refusal << error.what();
  return 1;
} catch (const Halide::Error& error) {
  std::cerr << error.what();
  return 3;
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 3;
}
