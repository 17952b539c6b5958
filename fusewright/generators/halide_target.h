#pragma once

#include <Halide.h>

#include <fusewright/runtime/isa.h>

namespace fusewright {

/// What kernels are compiled for. Shapes are checked before a launch, so kernels check nothing.
inline Halide::Target halide_target(Isa isa) {
  std::string target = "x86-64-linux-no_runtime-no_asserts-no_bounds_query-large_buffers";
  if (isa >= Isa::avx2) target += "-sse41-avx-avx2-fma-f16c";
  if (isa >= Isa::avx512) target += "-avx512-avx512_skylake";
  return Halide::Target(target);
}

}  // namespace fusewright
