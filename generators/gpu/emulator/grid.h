#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <fusewright/generators/gpu/device/dialect.h>
#include <fusewright/generators/gpu/templates/emulated.h>
#include <fusewright/runtime/gpu/limits.h>

namespace fusewright::emulator {

inline constexpr uint32_t max_threads = runtime::max_block_threads;

struct Grid {
  const FwKernel* kernel = nullptr;
  void* const* arguments = nullptr;
  std::array<uint32_t, 6> geometry{};  ///< Of the grid, then of the block.
  size_t shared_bytes = 0;             ///< Dynamic.
  void (*end_block)() = nullptr;
};

/// Runs the blocks one at a time, in a random order. Each thread runs until it must wait, and the
/// next is drawn at random, so a kernel that lacks a barrier reads junk. A fault ends the process.
void run_grid(const Grid& grid);

// The rest is for the models of instructions, which run on a kernel's thread.

int current_thread();
/// Adds this thread to `waiting`, and stops it until that list is woken.
void park(std::vector<int>& waiting);
void wake(std::vector<int>& waiting);
/// Lets any thread that can run do so.
void reschedule();

/// Waits for the `size` threads of the warp. The last to come is given what each passed, and must
/// then call `release_warp`. The others are given null, after that.
const void* const* gather_warp(int size, const void* own);
void release_warp(int size);

/// Calls `compute(of)` once for the warp, where `of(lane)` is what that thread passed.
template <typename T, typename Compute>
void with_warp(int size, const T& own, const Compute& compute) {
  const void* const* all = gather_warp(size, &own);
  if (all == nullptr) return;
  compute([all](int lane) -> const T& { return *static_cast<const T*>(all[lane]); });
  release_warp(size);
}

/// The byte of dynamic shared memory at that address.
const void* shared_pointer(uint32_t address);
/// Faults unless AddressSanitizer would let a kernel touch all these bytes.
void require_addressable(const void* start, size_t bytes);

}  // namespace fusewright::emulator
