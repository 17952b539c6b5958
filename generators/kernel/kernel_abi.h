// How kernels are compiled, by the kernel worker and by the SparseFlow generators alike. Callers
// check shapes before a launch, so a kernel checks nothing, and reads only the address from a
// buffer.
#pragma once

#include <Halide.h>

#include <string_view>

#include <fusewright/dsl/processor.h>

namespace fusewright {

/// What the worker prints before an error of Halide's. Warnings may come first.
inline constexpr std::string_view halide_refusal = "Halide refused the kernel: ";

inline Halide::Target halide_target(Isa isa) {
  std::string target = "x86-64-linux-no_runtime-no_asserts-no_bounds_query-large_buffers";
  if (isa >= Isa::avx2) target += "-sse41-avx-avx2-fma-f16c";
  if (isa >= Isa::avx512) target += "-avx512-avx512_skylake";
  return Halide::Target(target);
}

/// The kernel worker's exit status after a `SystemError`.
inline constexpr int worker_system_fault = 4;

}  // namespace fusewright
