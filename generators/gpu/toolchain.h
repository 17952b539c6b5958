#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>

namespace fusewright::gpu {

struct DeviceCompiler {
  /// It lacks only `SOURCE -o IMAGE`. The image is what the vendor's driver loads.
  std::vector<std::string> command;
  std::string version;
  bool makes_ptx = false;
  /// If the image is a cubin, the command that gives the PTX on the way to it.
  std::vector<std::string> ptx_command;
};

/// FUSEWRIGHT_GPU_COMPILER; or else the vendor's, or else LLVM's clang. An Error says what to
/// install. For CUDA the image is a cubin, unless `ptx` is set or there is only clang.
DeviceCompiler find_compiler(const Gpu& gpu, bool ptx = false);

/// What every device source starts with: the files of `device/`.
const std::string& prelude();
/// What follows that in a source that instantiates a template: the files of `templates/`.
const std::string& template_library();

/// The library to load in place of the vendor's driver, or "".
std::string driver_for(const Gpu& gpu);

}  // namespace fusewright::gpu
