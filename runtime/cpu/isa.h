#pragma once

#include <array>
#include <cstdint>

namespace fusewright {

/// The x86 instruction sets that kernels are compiled for. Each includes those before it.
enum class Isa : uint8_t { baseline, avx2, avx512 };

inline constexpr std::array<Isa, 3> all_isas{Isa::baseline, Isa::avx2, Isa::avx512};

constexpr const char* name_of(Isa isa) {
  constexpr std::array<const char*, 3> names{"baseline", "avx2", "avx512"};
  return names[static_cast<unsigned>(isa)];
}

constexpr int vector_bytes(Isa isa) { return isa >= Isa::avx512 ? 64 : isa >= Isa::avx2 ? 32 : 16; }

/// The widest instruction set that this CPU and its operating system support, and that
/// FUSEWRIGHT_MAX_ISA allows.
Isa host_isa();

}  // namespace fusewright
