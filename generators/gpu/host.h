// The host code of a GPU kernel: an x86 function that allocates scratch memory and makes the
// launches.
#pragma once

#include <Halide.h>

#include <memory>
#include <string>
#include <vector>

#include <fusewright/schedules/lowering/launches.h>
#include <fusewright/schedules/lowering/template.h>

namespace fusewright::gpu {

/// The kernels of all the launches, without the prelude.
std::string print_kernels(const Launches& launches);

/// A kernel's buffer arguments, and what the host does for its templates, as expressions. In that
/// form they can go to the kernel worker inside a serialized pipeline.
std::vector<Halide::Expr> encode_host_steps(
    const std::vector<std::string>& buffers,
    const std::vector<std::shared_ptr<const Template>>& templates, const Gpu& gpu);

struct HostCode {
  Gpu gpu;
  int scalars = 0;
  std::vector<Halide::Expr> encoded;  ///< From `encode_host_steps`.
  Launches launches;                  ///< They follow those of the templates.
  std::string image;                  ///< The compiled code of all of them.
};

/// The function `name`, with the image inside it. It takes a `GpuQueue`, the scalars and the
/// buffers, and returns a `Status`.
Halide::Internal::LoweredFunc host_function(const HostCode& code, const std::string& name);

}  // namespace fusewright::gpu
