// The main loops of x86 contractions in 8 and 16 bits. Halide has no target for AVX-VNNI, none for
// AVX-512 VNNI without later extensions, and no schedule for block scales, so these are written by
// hand. They know nothing of any op: generated code stages the lhs, packs the rhs and runs the
// epilogue (schedules/cpu/narrow_contraction.cpp). Each runs the fastest row of
// runtime/instructions.h that this CPU has.
//
// All compute out[m, n] = sum over k of lhs[m, k] * rhs[k, n] for one tile.
//
//   out   is [rows, tile_columns], of 32-bit elements.
//   lhs   is [rows, lhs_stride] bytes, and the stride is a multiple of 64.
//   rhs   is [panels, words, panel_columns], of 32-bit words. A word holds consecutive k of one
//         column.
//
// AMX works on whole tiles, so out and lhs must have room for `rows` rounded up to 16.
#pragma once

#include <cstdint>

namespace fusewright::microkernels {

inline constexpr int panel_columns = 16;
inline constexpr int tile_panels = 4;
inline constexpr int tile_columns = tile_panels * panel_columns;

/// The activations that share a scale.
inline constexpr int block_size = 32;

/// Activations as `scale` times `levels`.
struct QuantizedBlock {
  int8_t levels[block_size];  // NOLINT(*-avoid-c-arrays)
  float scale;
  float sum;           ///< `scale` times the sum of the levels.
  int32_t correction;  ///< What makes up for the weights being stored without a sign.
};

struct Tile {
  void* out;
  const char* lhs;
  int64_t lhs_stride;
  const char* rhs;
  int rows, panels, words;
  /// If it is not 0, `out` has the sums over that many words already.
  int first_word = 0;
};

/// Weight [k, n] is (level - 2^(bits - 1)) * scales[b, n] + offsets[b, n], where b is
/// k / block_size. Both are [blocks, tile_columns], and `offsets` may be null. A word of 4-bit
/// levels has four k in the low halves of its bytes, and the next four in the high halves.
struct BlockScales {
  int bits;
  const float* scales;
  const float* offsets;
};

inline constexpr int sparse_rows = 6;
inline constexpr int sparse_depth = 64;

/// The widest tile whose sums fit in the registers, and whose K block fits in the L1 cache.
constexpr int max_sparse_panels(int lanes) { return lanes == 16 ? 8 : lanes == 8 ? 6 : 3; }

/// One K block of an f32 tile: out = totals + lhs rhs, over the k from `first_k` up to
/// `sparse_depth`.
struct SparseTile {
  float* out;               ///< [rows, max_sparse_panels * panel_columns]
  const float* totals;      ///< Of the same shape, or null for zeros. It may be `out`.
  const float* const* lhs;  ///< An indirection buffer, of `sparse_rows` addresses.
  const float* rhs;         ///< [panels, k, panel_columns]
  int64_t panel_stride;
  int rows, panels, first_k;
  bool may_skip;           ///< Whether the rhs is finite. Zero times infinity is no zero.
  const float* rhs_ahead;  ///< One panel of a later K block, to prefetch.
  int64_t l1_bytes;
};

// One for each row of the table of instructions.
void u8s8_amx(const Tile& tile);
void u8s8_avx512_vnni(const Tile& tile);
void u8s8_avx_vnni(const Tile& tile);
void u8s8_avx512(const Tile& tile);
void u8s8_avx2(const Tile& tile);
void u8s8_sse2(const Tile& tile);

void block_scaled_avx512_vnni(const Tile& tile, const BlockScales& weights);
void block_scaled_avx_vnni(const Tile& tile, const BlockScales& weights);
void block_scaled_avx512(const Tile& tile, const BlockScales& weights);
void block_scaled_avx2(const Tile& tile, const BlockScales& weights);
void block_scaled_sse2(const Tile& tile, const BlockScales& weights);

void bf16_amx(const Tile& tile);
void bf16_avx512_bf16(const Tile& tile);
void bf16_avx512(const Tile& tile);
void bf16_avx2(const Tile& tile);
void bf16_sse2(const Tile& tile);

void skip_zeros_avx512(const SparseTile& tile);
void skip_zeros_avx2(const SparseTile& tile);
void skip_zeros_sse2(const SparseTile& tile);

void quantize_avx512(QuantizedBlock* out, const float* values, int blocks, int weight_bits);
void quantize_avx2(QuantizedBlock* out, const float* values, int blocks, int weight_bits);
void quantize_sse2(QuantizedBlock* out, const float* values, int blocks, int weight_bits);

}  // namespace fusewright::microkernels

// What kernels call. Halide has no void, so each returns 0.
extern "C" {

/// u8 times i8, in i32. It wraps round and never saturates.
int fusewright_gemm_u8s8(void* out, const char* lhs, int lhs_stride, const char* rhs, int rows,
                         int panels, int words);

/// bf16 times bf16, in f32. The dot-product instructions take subnormal numbers for zeros.
int fusewright_gemm_bf16(void* out, const char* lhs, int lhs_stride, const char* rhs, int rows,
                         int panels, int words);

/// Rows of `QuantizedBlock` times weights of `bits`, in f32.
int fusewright_gemm_block_scaled(void* out, const char* lhs, int lhs_stride, const char* rhs,
                                 int rows, int panels, int words, int bits, const float* scales,
                                 const float* offsets);

/// Takes a `SparseTile`, and the lanes of the vectors that the calling kernel was compiled for.
int fusewright_gemm_skipping_zeros(float* out, const float* totals, const float* const* lhs,
                                   const float* rhs, int panel_stride, int rows, int panels,
                                   int first_k, int may_skip, const float* rhs_ahead, int lanes);

/// Rounds each block of `values` to the nearest of 255 levels. A block with a NaN or an infinity
/// gets a scale that is not finite.
int fusewright_quantize_blocks(fusewright::microkernels::QuantizedBlock* out, const float* values,
                               int blocks, int weight_bits);
}
