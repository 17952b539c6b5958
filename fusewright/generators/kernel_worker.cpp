// Compiles one serialized pipeline to an object file:
//
//     kernel-worker PIPELINE OBJECT NAME ISA SCALARS
//
// The kernel takes SCALARS int32 arguments, then its input buffers sorted by name, then its
// outputs. Exit status 1 means that Halide refused the pipeline.
#include <Halide.h>

#include <algorithm>
#include <iostream>
#include <string>
#include <vector>

#include <fusewright/generators/halide_target.h>

namespace {

std::vector<Halide::Argument> arguments_of(Halide::Pipeline& pipeline, int scalars) {
  std::vector<Halide::Argument> arguments;
  arguments.reserve(scalars);
  for (int i = 0; i < scalars; ++i) {
    arguments.push_back(Halide::Param<int32_t>("size" + std::to_string(i)));
  }
  for (const Halide::Argument& argument : pipeline.infer_arguments()) {
    if (argument.is_buffer()) arguments.push_back(argument);
  }
  std::ranges::sort(arguments.begin() + scalars, arguments.end(), {}, &Halide::Argument::name);
  return arguments;
}

void compile(const std::vector<std::string>& words) {
  using fusewright::Isa;
  const Isa isa = *std::ranges::find(fusewright::all_isas, words.at(4), fusewright::name_of);
  const Halide::Target target = fusewright::halide_target(isa);
  Halide::Pipeline pipeline = Halide::deserialize_pipeline(words[1], {});
  const Halide::Module lowered =
      pipeline.compile_to_module(arguments_of(pipeline, std::stoi(words.at(5))), words[3], target,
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
