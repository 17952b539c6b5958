// The dot-product and matrix instructions of every processor that we compile for.
//
// A row computes C[m, n] += A[m, k] · B[k, n]. On x86, `k_pack` consecutive k of one column of B
// share a 32-bit word, and a vector holds the words of n columns. The fragment layouts of the GPUs
// are in generators/gpu/templates/mma.h.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include <fusewright/runtime/dtype.h>

namespace fusewright {

/// What a processor may have. These form no chain: AVX-VNNI comes without AVX-512, and the reverse.
enum class Feature : uint8_t {
  sse2,
  avx2,
  avx_vnni,
  avx512,
  avx512_vnni,
  avx512_bf16,
  amx,
  mma_sync,
  wgmma,
  mfma,
  mfma_cdna2,
  mfma_cdna3,
  wmma
};

class Features {
 public:
  constexpr Features(std::initializer_list<Feature> features = {}) {
    for (const Feature feature : features) bits_ |= 1U << static_cast<unsigned>(feature);
  }

  [[nodiscard]] constexpr bool has(Feature feature) const {
    return (bits_ >> static_cast<unsigned>(feature) & 1U) != 0;
  }
  constexpr Features operator|(Features other) const { return Features(bits_ | other.bits_); }
  constexpr Features operator&(Features other) const { return Features(bits_ & other.bits_); }
  constexpr Features operator-(Features other) const { return Features(bits_ & ~other.bits_); }
  constexpr bool operator==(const Features&) const = default;

 private:
  explicit constexpr Features(uint32_t bits) : bits_(bits) {}

  uint32_t bits_ = 0;
};

struct Instruction {
  const char* name;
  Feature feature;
  DType lhs, rhs, accumulator;
  int m, n, k;  ///< The n of wgmma varies, and is given as 0.

  [[nodiscard]] constexpr int k_pack() const { return 4 / size_of(rhs); }
};

/// For each pair of operand types, the fastest comes first.
inline constexpr auto all_instructions = [] {
  using enum DType;
  using enum Feature;
  return std::to_array<Instruction>({
      {"tdpbusd", amx, u8, i8, i32, 16, 16, 64},
      {"vpdpbusd", avx512_vnni, u8, i8, i32, 1, 16, 4},
      {"vpdpbusd", avx_vnni, u8, i8, i32, 1, 8, 4},
      // These take the even and the odd bytes as 16 bits, since vpmaddubsw would saturate.
      {"vpmaddwd", avx512, u8, i8, i32, 1, 16, 2},
      {"vpmaddwd", avx2, u8, i8, i32, 1, 8, 2},
      {"pmaddwd", sse2, u8, i8, i32, 1, 4, 2},

      // For block-scaled products, whose weights are the unsigned operand. Without VNNI they are
      // taken four bits at a time, which cannot saturate.
      {"vpdpbusd", avx512_vnni, i8, u8, i32, 1, 16, 4},
      {"vpdpbusd", avx_vnni, i8, u8, i32, 1, 8, 4},
      {"vpmaddubsw", avx512, i8, u8, i32, 1, 16, 4},
      {"vpmaddubsw", avx2, i8, u8, i32, 1, 8, 4},
      {"pmullw", sse2, i8, u8, i32, 1, 4, 2},

      {"tdpbf16ps", amx, bf16, bf16, f32, 16, 16, 32},
      {"vdpbf16ps", avx512_bf16, bf16, bf16, f32, 1, 16, 2},
      {"vfmadd231ps", avx512, bf16, bf16, f32, 1, 16, 1},
      {"vfmadd231ps", avx2, bf16, bf16, f32, 1, 8, 1},
      {"mulps", sse2, bf16, bf16, f32, 1, 4, 1},

      {"wgmma.m64nNk16.f16", wgmma, f16, f16, f32, 64, 0, 16},
      {"wgmma.m64nNk16.bf16", wgmma, bf16, bf16, f32, 64, 0, 16},
      {"wgmma.m64nNk8.tf32", wgmma, f32, f32, f32, 64, 0, 8},
      {"mma.sync.m16n8k16.f16", mma_sync, f16, f16, f32, 16, 8, 16},
      {"mma.sync.m16n8k16.bf16", mma_sync, bf16, bf16, f32, 16, 8, 16},
      {"mma.sync.m16n8k8.tf32", mma_sync, f32, f32, f32, 16, 8, 8},
      {"mma.sync.m16n8k32.s8", mma_sync, i8, i8, i32, 16, 8, 32},

      {"v_mfma_f32_16x16x16_f16", mfma, f16, f16, f32, 16, 16, 16},
      {"v_mfma_f32_16x16x16_bf16", mfma, bf16, bf16, f32, 16, 16, 16},
      {"v_mfma_f32_16x16x4_f32", mfma, f32, f32, f32, 16, 16, 4},
      {"v_mfma_i32_16x16x32_i8", mfma_cdna3, i8, i8, i32, 16, 16, 32},
      {"v_mfma_i32_16x16x16i8", mfma_cdna2, i8, i8, i32, 16, 16, 16},

      {"v_wmma_f32_16x16x16_f16", wmma, f16, f16, f32, 16, 16, 16},
      {"v_wmma_f32_16x16x16_bf16", wmma, bf16, bf16, f32, 16, 16, 16},
      {"v_wmma_i32_16x16x16_iu8", wmma, i8, i8, i32, 16, 16, 16},
  });
}();

/// The fastest for those operands, or null if `features` allow none.
constexpr const Instruction* find_instruction(Features features, DType lhs, DType rhs) {
  for (const Instruction& each : all_instructions) {
    if (features.has(each.feature) && each.lhs == lhs && each.rhs == rhs) return &each;
  }
  return nullptr;
}

}  // namespace fusewright
