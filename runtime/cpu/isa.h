#pragma once

#include <array>
#include <cstdint>

#include <fusewright/runtime/instructions.h>

namespace fusewright {

/// The x86 instruction sets that generated loops are compiled for. Each includes those before it.
/// Only microkernels use the other features, and they choose among them at run time.
enum class Isa : uint8_t { baseline, avx2, avx512 };

inline constexpr std::array<Isa, 3> all_isas{Isa::baseline, Isa::avx2, Isa::avx512};

constexpr const char* name_of(Isa isa) {
  constexpr std::array<const char*, 3> names{"baseline", "avx2", "avx512"};
  return names[static_cast<unsigned>(isa)];
}

constexpr int vector_bytes(Isa isa) { return isa >= Isa::avx512 ? 64 : isa >= Isa::avx2 ? 32 : 16; }

/// A value of FUSEWRIGHT_MAX_ISA, and the features that it allows.
struct IsaLimit {
  const char* name;
  Features features;
};

inline constexpr auto isa_limits = [] {
  using enum Feature;
  return std::to_array<IsaLimit>({
      {"baseline", {sse2}},
      {"avx2", {sse2, avx2}},
      {"avx_vnni", {sse2, avx2, avx_vnni}},
      {"avx512", {sse2, avx2, avx512}},
      {"avx512_vnni", {sse2, avx2, avx_vnni, avx512, avx512_vnni}},
      {"avx512_bf16", {sse2, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16}},
      {"amx", {sse2, avx2, avx_vnni, avx512, avx512_vnni, avx512_bf16, amx}},
  });
}();

/// What this CPU and its operating system support, and FUSEWRIGHT_MAX_ISA allows. AMX also needs
/// `request_amx`.
Features host_features();
/// The widest instruction set among those.
Isa host_isa();

/// Asks Linux to save the tile registers for this process. It refuses if a thread has a signal
/// stack that is too small for them.
bool request_amx();

}  // namespace fusewright
