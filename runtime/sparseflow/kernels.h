// The generated kernels, and what the drivers need to call them.
#pragma once

#include <HalideRuntime.h>

#include <array>
#include <cstdint>

#include <fusewright/runtime/cpu/isa.h>

namespace fusewright::sparseflow {

using MatmulKernel = int(int32_t m, int32_t k, int32_t n, halide_buffer_t* a, halide_buffer_t* b,
                         halide_buffer_t* mask, halide_buffer_t* out);
using GatherKernel = int(int32_t rows, int32_t width, int32_t batch, int32_t lookups,
                         halide_buffer_t* table, halide_buffer_t* ids, halide_buffer_t* out);

/// Declares a kernel for each instruction set, and `name`, which lists them in the order of `Isa`.
#define SPARSEFLOW_KERNEL(Type, name)                                                      \
  extern "C" Type fusewright_##name##_baseline, fusewright_##name##_avx2,                  \
      fusewright_##name##_avx512;                                                          \
  inline constexpr std::array name{fusewright_##name##_baseline, fusewright_##name##_avx2, \
                                   fusewright_##name##_avx512};

SPARSEFLOW_KERNEL(MatmulKernel, masked_matmul_f32)
SPARSEFLOW_KERNEL(MatmulKernel, masked_matmul_f16)
SPARSEFLOW_KERNEL(MatmulKernel, masked_matmul_bf16)
SPARSEFLOW_KERNEL(MatmulKernel, streamed_matmul_f32)
SPARSEFLOW_KERNEL(MatmulKernel, streamed_matmul_f16)
SPARSEFLOW_KERNEL(MatmulKernel, streamed_matmul_bf16)
extern "C" MatmulKernel fusewright_plain_matmul_f32_baseline, fusewright_plain_matmul_f16_baseline,
    fusewright_plain_matmul_bf16_baseline;
SPARSEFLOW_KERNEL(GatherKernel, gather_rows_u32)
SPARSEFLOW_KERNEL(GatherKernel, gather_rows_u16)

template <typename Kernel>
Kernel* for_this_cpu(const std::array<Kernel*, all_isas.size()>& kernels) {
  return kernels[static_cast<size_t>(host_isa())];
}

/// A kernel takes its shapes from its sizes, and only the address from a buffer.
class Address {
 public:
  explicit Address(const void* data)
      : buffer_{.host = static_cast<uint8_t*>(const_cast<void*>(data))} {}
  operator halide_buffer_t*() { return &buffer_; }

 private:
  halide_buffer_t buffer_;
};

}  // namespace fusewright::sparseflow
