// The two targets for which Halide compiles.
#pragma once

#include <Halide.h>

#include <string>

#include <fusewright/dsl/processor.h>

namespace fusewright {

/// Callers check shapes before a launch, so a kernel checks nothing, and reads only the address
/// from a buffer.
inline Halide::Target kernel_target(Isa isa = Isa::baseline) {
  std::string target = "x86-64-linux-no_runtime-no_asserts-no_bounds_query-large_buffers";
  if (isa >= Isa::avx2) target += "-sse41-avx-avx2-fma-f16c";
  if (isa >= Isa::avx512) target += "-avx512-avx512_skylake";
  return Halide::Target(target);
}

/// For algorithms that are run as they are written, in this process.
inline Halide::Target reference_target() {
  return Halide::Target("x86-64-linux-no_bounds_query-large_buffers-strict_float");
}

}  // namespace fusewright
