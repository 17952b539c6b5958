#include <fusewright/generators/library.h>

#include <cstring>
#include <iterator>
#include <sstream>

#include <fusewright/generators/c_api.h>
#include <fusewright/generators/files.h>
#include <fusewright/generators/process.h>
#include <fusewright/runtime/environment.h>
#include <fusewright/runtime/weights_file.h>

namespace fusewright {
namespace {

using Words = std::vector<std::string>;

void write_weights(const CompiledModel& model, const std::filesystem::path& path) {
  const auto& program = *reinterpret_cast<const runtime::Program*>(model.image.data());
  const runtime::WeightsHeader header{.layout = program.weights_layout,
                                      .bytes = program.weights_bytes};
  std::string start(runtime::weights_file_offset, '\0');
  std::memcpy(start.data(), &header, sizeof header);
  write_file(path,
             {start, {static_cast<const char*>(model.weights.data()), model.weights.bytes()}});
}

}  // namespace

std::vector<std::string> c_compiler() {
  std::istringstream words(runtime::read_environment().cc);
  return {std::istream_iterator<std::string>(words), {}};
}

std::vector<std::string> write_library(const CompiledModel& model,
                                       const std::filesystem::path& directory,
                                       const std::string& name) {
  const CApi api = generate_c_api(model, name);
  make_directories(directory);
  const ScratchDirectory scratch(directory);
  Words files{name + ".h", "lib" + name + ".a"};
  write_file(scratch / files[0], {api.header});
  write_file(scratch / "entry.c", {api.source});
  write_file(scratch / "model-abi.h", {map_file(support_file("model_abi.h")).bytes});
  Words objects{scratch / (name + "-entry.o")};
  run_tool(joined(c_compiler(), {"-O1", "-fPIC", "-fno-strict-aliasing", "-c", scratch / "entry.c",
                                 "-o", objects[0]}));
  for (const KernelObject& kernel : model.kernels) {
    write_file(objects.emplace_back(scratch / (kernel.name + ".o")), {kernel.bytes});
  }

  const std::string archive = scratch / files[1];
  write_file(archive, {map_file(support_file("libruntime.a")).bytes});
  run_tool(joined(Words{"ar", "rsD", archive}, objects));
  run_tool({"objcopy", "-D", "--redefine-syms", support_file("kernel_imports.txt"), archive});
  if (model.weights.size() > 0) {
    write_weights(model, scratch / files.emplace_back(name + ".weights"));
  }
  scratch.publish(files, directory);
  return files;
}

}  // namespace fusewright
