// Prints launches as device source. One text serves CUDA, HIP and the emulator.
#pragma once

#include <string>

#include <fusewright/schedules/lowering/launches.h>

namespace fusewright::gpu {

/// A kernel that takes `launch.parameters`. It needs blocks of `launch.threads` threads along x,
/// any number of them along x, and buffers that start at multiples of 16 bytes.
std::string print_kernel(const Launch& launch, const std::string& name);

/// A device function `i64 NAME(FwStride, parameters…)` that shares a launch's work out among all
/// the threads of any grid. It returns the `first` with which other work would go on in step.
std::string print_for_any_geometry(const Launch& launch, const std::string& name);

}  // namespace fusewright::gpu
