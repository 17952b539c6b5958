#pragma once

#include <Halide.h>

#include <string>

#include <fusewright/schedules/lowering/launches.h>

namespace fusewright::gpu {

/// The kernels of all the launches, without the prelude.
std::string print_kernels(const Launches& launches);

/// The x86 function `name` that makes the launches, with `image`, their compiled code, inside it.
/// It takes a `GpuQueue` and then the pipeline's arguments, and returns a `Status`.
Halide::Internal::LoweredFunc host_function(const Launches& launches, const std::string& image,
                                            const std::string& name);

}  // namespace fusewright::gpu
