#include <fusewright/runtime/cpu/microkernels/gemm.h>

namespace fusewright::microkernels {
namespace {

struct Bf16Pairs {
  using Accumulator = Floats;
  static constexpr int parts = 1;
  static Words rhs(Words x, int /*part*/) { return x; }
  static Floats add(Floats sums, Words a, Words b) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
  }
};

}  // namespace

void bf16_avx512_bf16(const Tile& tile) { gemm<Bf16Pairs>(tile); }

}  // namespace fusewright::microkernels
