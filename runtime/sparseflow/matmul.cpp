#include <algorithm>

#include <fusewright/runtime/cpu/enter_kernel.h>
#include <fusewright/runtime/cpu/streamed_sizes.h>
#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/sparseflow/kernels.h>
#include <fusewright/runtime/sparseflow/sparseflow.h>

using namespace fusewright::sparseflow;

namespace {

/// The ABI cannot report an error, so a product that gets no scratch memory is done without.
void multiply(MatmulKernel* tiled, MatmulKernel* streamed, MatmulKernel* plain, const void* a,
              const void* b, void* c, const int32_t* mask, int32_t m, int32_t n, int32_t k) {
  const auto call = [&](MatmulKernel* kernel) {
    return kernel(m, k, n, Address(a), Address(b), Address(mask), Address(c));
  };
  if (m <= 0 || n <= 0 || k < 0) return;
  MatmulKernel* fast =
      std::ranges::min(fusewright::streaming_slacks<int64_t>(m, n, k)) >= 0 ? streamed : tiled;
  if (fusewright::runtime::enter_kernel([&] { return call(fast); }) == 0) return;
  const fusewright::runtime::IeeeMode mode;
  call(plain);
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_MATMUL(pattern, dtype, T)                                                       \
  void sparseflow_gpu_matmul_##pattern##_##dtype(                                              \
      const T* A, const T* B, T* C, const int32_t* rowMask, int32_t M, int32_t N, int32_t K) { \
    multiply(for_this_cpu(masked_matmul_##dtype), for_this_cpu(streamed_matmul_##dtype),       \
             fusewright_plain_matmul_##dtype##_baseline, A, B, C, rowMask, M, N, K);           \
  }
// NOLINTEND(bugprone-macro-parentheses)

#define DEFINE_PATTERN(pattern)               \
  DEFINE_MATMUL(pattern, f32, float)          \
  DEFINE_MATMUL(pattern, f16, sparseflow_f16) \
  DEFINE_MATMUL(pattern, bf16, sparseflow_bf16)

DEFINE_PATTERN(1_4)
DEFINE_PATTERN(2_4)
DEFINE_PATTERN(2_8)
DEFINE_PATTERN(4_8)
DEFINE_PATTERN(4_16)
DEFINE_PATTERN(8_32)

void sparseflow_set_threads(int32_t count) { fusewright::runtime::set_thread_count(count); }
