#include <fusewright/runtime/cpu/isa.h>

#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include <fusewright/runtime/environment.h>

namespace fusewright {
namespace {

struct Registers {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

/// Zeros if the CPU has no such leaf.
Registers cpuid(unsigned leaf, unsigned subleaf) {
  Registers r;
  __get_cpuid_count(leaf, subleaf, &r.eax, &r.ebx, &r.ecx, &r.edx);
  return r;
}

// LLVM compiles the AVX2 kernels for Haswell, so they may use all of that CPU's extensions.
bool has_haswell_extensions() {
  const unsigned wanted = bit_F16C | bit_MOVBE;
  return (cpuid(1, 0).ecx & wanted) == wanted && __builtin_cpu_supports("avx2") &&
         __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}

Features detect_features() {
  __builtin_cpu_init();
  Features features{Feature::sse2};
  const auto add = [&](Feature feature, bool is_there) {
    if (is_there) features = features | Features{feature};
    return is_there;
  };
  if (!add(Feature::avx2, has_haswell_extensions())) return features;
  constexpr unsigned avx_vnni = 1U << 4U;
  add(Feature::avx_vnni, (cpuid(7, 1).eax & avx_vnni) != 0);
  const bool skylake = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512cd") &&
                       __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                       __builtin_cpu_supports("avx512dq");
  if (add(Feature::avx512, skylake) &&
      add(Feature::avx512_vnni, __builtin_cpu_supports("avx512vnni")) &&
      add(Feature::avx512_bf16, __builtin_cpu_supports("avx512bf16"))) {
    constexpr unsigned amx_bf16_tile_and_int8 = 1U << 22U | 1U << 24U | 1U << 25U;
    add(Feature::amx, (cpuid(7, 0).edx & amx_bf16_tile_and_int8) == amx_bf16_tile_and_int8);
  }
  return features;
}

std::atomic<Features> detected;

}  // namespace

Features host_features() {
  Features features = detected.load(std::memory_order_relaxed);
  if (!features.has(Feature::sse2)) {
    features = detect_features() & runtime::read_environment().max_features;
    detected.store(features, std::memory_order_relaxed);
  }
  return features;
}

Isa host_isa() {
  const Features features = host_features();
  return features.has(Feature::avx512) ? Isa::avx512
         : features.has(Feature::avx2) ? Isa::avx2
                                       : Isa::baseline;
}

bool request_amx() {
  constexpr int request_permission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int tile_data = 18;               // XFEATURE_XTILEDATA
  return syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
}

}  // namespace fusewright
