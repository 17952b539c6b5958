#include <fusewright/runtime/cpu/isa.h>

#include <cpuid.h>

#include <algorithm>
#include <atomic>

#include <fusewright/runtime/environment.h>

namespace fusewright {
namespace {

// LLVM compiles the AVX2 kernels for Haswell, so they may use all of that CPU's extensions.
bool has_haswell_extensions() {
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const unsigned wanted = bit_F16C | bit_MOVBE;
  return __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & wanted) == wanted &&
         __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
         __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

Isa detect_isa() {
  __builtin_cpu_init();
  if (!has_haswell_extensions()) return Isa::baseline;
  const bool skylake = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                       __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq");
  return skylake ? Isa::avx512 : Isa::avx2;
}

std::atomic<int> detected{-1};

}  // namespace

Isa host_isa() {
  int isa = detected.load(std::memory_order_relaxed);
  if (isa < 0) {
    isa = static_cast<int>(std::min(detect_isa(), runtime::read_environment().max_isa));
    detected.store(isa, std::memory_order_relaxed);
  }
  return static_cast<Isa>(isa);
}

}  // namespace fusewright
