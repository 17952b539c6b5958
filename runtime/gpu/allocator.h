#pragma once

#include <cstddef>

namespace fusewright::runtime {

/// Device memory from a framework's own pool. Without `allocate` it comes from the driver.
struct GpuAllocator {
  /// Gives null if memory is exhausted.
  void* (*allocate)(void* pool, size_t bytes, void* stream) = nullptr;
  void (*free)(void* pool, void* address) = nullptr;
  void* pool = nullptr;
};

}  // namespace fusewright::runtime
