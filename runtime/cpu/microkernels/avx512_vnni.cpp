#include <fusewright/runtime/cpu/microkernels/block_scaled.h>
#include <fusewright/runtime/cpu/microkernels/gemm.h>

namespace fusewright::microkernels {

void u8s8_avx512_vnni(const Tile& tile) { gemm<Vnni>(tile); }

void block_scaled_avx512_vnni(const Tile& tile, const BlockScales& weights) {
  block_scaled_gemm(tile, weights);
}

}  // namespace fusewright::microkernels
