#pragma once

#include <array>
#include <cstdint>

#include <fusewright/generators/gpu/device/dialect.h>
#include <fusewright/runtime/gpu/limits.h>

namespace fusewright::emulator {

inline constexpr uint32_t max_threads = runtime::max_block_threads;

/// Runs the blocks one at a time, in a random order. Each thread runs until it must wait, and the
/// next is drawn at random, so a kernel that lacks a barrier reads junk. A fault ends the process.
void run_grid(const FwKernel& kernel, void* const* arguments,
              const std::array<uint32_t, 6>& geometry);

}  // namespace fusewright::emulator
