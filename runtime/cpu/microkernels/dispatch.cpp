#include <unistd.h>

#include <atomic>

#include <fusewright/runtime/cpu/isa.h>
#include <fusewright/runtime/cpu/microkernels/microkernels.h>

namespace fusewright::microkernels {
namespace {

int64_t l1_bytes() {
  static std::atomic<int64_t> known = -2;
  if (known.load(std::memory_order_relaxed) == -2) known = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  return known.load(std::memory_order_relaxed);
}

template <DType Lhs, DType Rhs>
Feature best_feature() {
  static std::atomic<const Instruction*> chosen;
  const Instruction* best = chosen.load(std::memory_order_relaxed);
  if (best == nullptr) {
    best = find_instruction(host_features(), Lhs, Rhs);
    if (best->feature == Feature::amx && !request_amx())
      best = find_instruction(host_features() - Features{Feature::amx}, Lhs, Rhs);
    chosen.store(best, std::memory_order_relaxed);
  }
  return best->feature;
}

auto* u8s8() {
  switch (best_feature<DType::u8, DType::i8>()) {
    case Feature::amx: return u8s8_amx;
    case Feature::avx512_vnni: return u8s8_avx512_vnni;
    case Feature::avx_vnni: return u8s8_avx_vnni;
    case Feature::avx512: return u8s8_avx512;
    case Feature::avx2: return u8s8_avx2;
    default: return u8s8_sse2;
  }
}

auto* bf16() {
  switch (best_feature<DType::bf16, DType::bf16>()) {
    case Feature::amx: return bf16_amx;
    case Feature::avx512_bf16: return bf16_avx512_bf16;
    case Feature::avx512: return bf16_avx512;
    case Feature::avx2: return bf16_avx2;
    default: return bf16_sse2;
  }
}

auto* block_scaled() {
  switch (best_feature<DType::i8, DType::u8>()) {
    case Feature::avx512_vnni: return block_scaled_avx512_vnni;
    case Feature::avx_vnni: return block_scaled_avx_vnni;
    case Feature::avx512: return block_scaled_avx512;
    case Feature::avx2: return block_scaled_avx2;
    default: return block_scaled_sse2;
  }
}

auto* quantize() {
  switch (host_isa()) {
    case Isa::avx512: return quantize_avx512;
    case Isa::avx2: return quantize_avx2;
    default: return quantize_sse2;
  }
}

}  // namespace
}  // namespace fusewright::microkernels

namespace microkernels = fusewright::microkernels;

int fusewright_gemm_u8s8(void* out, const char* lhs, int lhs_stride, const char* rhs, int rows,
                         int panels, int words) {
  microkernels::u8s8()({out, lhs, lhs_stride, rhs, rows, panels, words});
  return 0;
}

int fusewright_gemm_bf16(void* out, const char* lhs, int lhs_stride, const char* rhs, int rows,
                         int panels, int words) {
  microkernels::bf16()({out, lhs, lhs_stride, rhs, rows, panels, words});
  return 0;
}

int fusewright_gemm_block_scaled(void* out, const char* lhs, int lhs_stride, const char* rhs,
                                 int rows, int panels, int words, int bits, const float* scales,
                                 const float* offsets) {
  microkernels::block_scaled()({out, lhs, lhs_stride, rhs, rows, panels, words},
                               {bits, scales, offsets});
  return 0;
}

int fusewright_gemm_skipping_zeros(float* out, const float* totals, const float* const* lhs,
                                   const float* rhs, int panel_stride, int rows, int panels,
                                   int first_k, int may_skip, const float* rhs_ahead, int lanes) {
  using namespace microkernels;
  auto* const multiply = lanes == 16  ? skip_zeros_avx512
                         : lanes == 8 ? skip_zeros_avx2
                                      : skip_zeros_sse2;
  multiply({out, totals, lhs, rhs, panel_stride, rows, panels, first_k, may_skip != 0, rhs_ahead,
            l1_bytes()});
  return 0;
}

int fusewright_quantize_blocks(microkernels::QuantizedBlock* out, const float* values, int blocks,
                               int weight_bits) {
  microkernels::quantize()(out, values, blocks, weight_bits);
  return 0;
}
