// What the host code of a GPU kernel tells the runtime about one launch.
#pragma once

#include <cstdint>

namespace fusewright::runtime {

struct LaunchShape {
  int32_t blocks = 0;  ///< With many, fewer are started, and each must loop.
  int32_t threads = 0;
  int32_t shared_bytes = 0;   ///< Dynamic.
  int32_t blocks_per_sm = 0;  ///< If it is not 0, no more than so many are started for each.
  int32_t tensor_maps = 0;    ///< The kernel's first parameters.
  /// The kernel waits for the one before it by itself, and so may start early (programmatic
  /// dependent launch).
  int32_t is_dependent = 0;
};

/// Matrices for TMA to read. Each lies anywhere after `base`, at a multiple of 16 bytes, and the
/// last two coordinates of a copy give that offset in units of 16 bytes and of 2^30.
struct TensorMapShape {
  /// CUDA's codes.
  enum Type : uint64_t { u16 = 1, f32 = 7, tf32 = 11 };

  uint64_t base;
  Type type;
  uint64_t columns, rows, row_bytes;
  uint64_t box_columns, box_rows;  ///< A row of the box is 32, 64 or 128 bytes, and is swizzled.
};

inline constexpr int max_tensor_maps = 5;

}  // namespace fusewright::runtime
