// Compiles the library's device source for one GPU:
//
//     sparseflow_device_image SOURCE TARGET IMAGE SYMBOL EMBEDDING
//
// An IMAGE whose name ends in .ptx is PTX. EMBEDDING is C that defines SYMBOL as the image and a
// NUL. With no compiler for it there is no image, and SYMBOL is the NUL alone.
#include <filesystem>
#include <iostream>
#include <optional>
#include <regex>

#include <fusewright/dsl/type.h>
#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/support/files.h>
#include <fusewright/generators/support/process.h>

namespace {

using namespace fusewright;

std::optional<gpu::DeviceCompiler> compiler_for(const Gpu& gpu, const std::string& image) try {
  const bool ptx = image.ends_with(".ptx");
  gpu::DeviceCompiler compiler = gpu::find_compiler(gpu, ptx);
  require(compiler.makes_ptx == ptx, "that takes the CUDA Toolkit");
  return compiler;
} catch (const Error& error) {
  fmt::print("{} is not built: {}\n", std::filesystem::path(image).filename().string(),
             error.what());
  return std::nullopt;
}

}  // namespace

int main(int argc, char** argv) try {
  require(argc == 6, "usage: sparseflow_device_image SOURCE TARGET IMAGE SYMBOL EMBEDDING");
  const std::string image = argv[3];
  std::filesystem::remove(image);
  std::string contents;
  if (const auto compiler = compiler_for(parse_gpu(argv[2]), image)) {
    run_tool(joined(compiler->command, {argv[1], "-o", image}));
    contents = ".incbin \"" + std::regex_replace(image, std::regex(R"(["\\])"), R"(\$&)") + '"';
  }
  const std::string assembly = fmt::format(
      ".pushsection .rodata\n.globl {0}\n.hidden {0}\n.balign 64\n{0}:\n{1}\n.byte 0\n.popsection",
      argv[4], contents);
  write_file(argv[5], {fmt::format("__asm__({:?});\n", assembly)});
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
