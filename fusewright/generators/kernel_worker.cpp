// Compiles one serialized pipeline to an object file:
//
//     kernel-worker PIPELINE OBJECT NAME ISA SCALARS
//
// The pipeline's first output is the kernel. Its second lists the extents, innermost first, of the
// input buffers in the order of their names, and then of the result. The kernel takes SCALARS int32
// arguments, then those inputs, then its outputs; all are dense. Exit status 1 means that Halide
// refused the pipeline.
#include <Halide.h>

#include <algorithm>
#include <iostream>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <fusewright/generators/kernel_abi.h>

namespace {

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

void compile(const std::vector<std::string>& words) {
  using fusewright::Isa;
  const Isa isa = *std::ranges::find(fusewright::all_isas, words.at(4), fusewright::name_of);
  const Halide::Target target = fusewright::halide_target(isa);
  const std::vector<Halide::Func> funcs = Halide::deserialize_pipeline(words[1], {}).outputs();
  const std::vector<Halide::Argument> arguments =
      bind_arguments(funcs.at(0), funcs.at(1).values().as_vector(), std::stoi(words.at(5)));
  Halide::Pipeline pipeline(funcs[0]);
  fusewright::use_constrained_shapes(pipeline);
  const Halide::Module lowered = pipeline.compile_to_module(arguments, words[3], target,
                                                            Halide::LinkageType::ExternalPlusArgv);

  // Lowering has dropped the checks of shapes. Those that code generation adds, for memory that
  // could not be allocated, must stay.
  Halide::Module module(words[3], target.without_feature(Halide::Target::NoAsserts));
  for (const auto& function : lowered.functions()) module.append(function);
  for (const auto& buffer : lowered.buffers()) module.append(buffer);
  module.set_any_strict_float(true);
  module.compile({{Halide::OutputFileType::object, words[2]}});
}

}  // namespace

int main(int argc, char** argv) try {
  compile({argv, argv + argc});
  return 0;
} catch (const Halide::CompileError& error) {
  std::cerr << error.what();
  return 1;
} catch (const Halide::Error& error) {
  std::cerr << error.what();
  return 3;
} catch (const std::exception& error) {
  std::cerr << error.what();
  return 3;
}
