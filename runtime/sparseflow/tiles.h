// The geometry of the tiled products, which their generator and their launchers must agree on.
#pragma once

namespace fusewright::sparseflow {

inline constexpr int tiled_threads = 256;
inline constexpr int tile_side = 128;

/// Of the warp-specialized kernels, for sm_90a.
struct HopperTile {
  int rows, columns;
  int threads, shared_bytes;
  bool has_tensor_map;  ///< B comes by TMA, in boxes of 64 x 64.
};

constexpr HopperTile hopper_tile(int element_bytes) {
  return {128, element_bytes == 2 ? 256 : 128, 384, (224 << 10) + 256, element_bytes == 2};
}

}  // namespace fusewright::sparseflow
