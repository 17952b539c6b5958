#include <fusewright/runtime/cpu/microkernels/amx.h>

namespace fusewright::microkernels {
namespace {

/// GCC's intrinsics are macros that need literal tile numbers, and do not say what memory they
/// read.
template <bool IsBf16>
struct Amx {
  static void configure(const AmxConfig& config) { asm volatile("ldtilecfg %0" ::"m"(config)); }
  static void release() { asm volatile("tilerelease"); }

  template <int T>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(T));
  }
  template <int T>
  static void load(const char* start, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(start), "r"(stride), "i"(T) : "memory");
  }
  template <int T>
  static void store(const char* start, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(start), "r"(stride), "i"(T) : "memory");
  }
  template <int C, int A, int B>
  static void multiply() {
    if constexpr (IsBf16) {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
    } else {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(C), "i"(A), "i"(B));
    }
  }
};

}  // namespace

void u8s8_amx(const Tile& tile) { amx_gemm(Amx<false>{}, tile, u8s8_avx512_vnni); }
void bf16_amx(const Tile& tile) { amx_gemm(Amx<true>{}, tile, bf16_avx512_bf16); }

}  // namespace fusewright::microkernels
