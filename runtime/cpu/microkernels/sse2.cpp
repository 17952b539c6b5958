#include <fusewright/runtime/cpu/microkernels/block_scaled.h>
#include <fusewright/runtime/cpu/microkernels/gemm.h>
#include <fusewright/runtime/cpu/microkernels/quantize.h>
#include <fusewright/runtime/cpu/microkernels/zero_skipping.h>

namespace fusewright::microkernels {

void u8s8_sse2(const Tile& tile) { gemm<WidenedBytes>(tile); }
void bf16_sse2(const Tile& tile) { gemm<WidenedBf16>(tile); }

void block_scaled_sse2(const Tile& tile, const BlockScales& weights) {
  block_scaled_gemm(tile, weights);
}

void skip_zeros_sse2(const SparseTile& tile) { gemm_skipping_zeros(tile); }

void quantize_sse2(QuantizedBlock* out, const float* values, int blocks, int weight_bits) {
  quantize_blocks(out, values, blocks, weight_bits);
}

}  // namespace fusewright::microkernels
