#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/sparseflow/kernels.h>
#include <fusewright/runtime/sparseflow/sparseflow.h>

using namespace fusewright::sparseflow;

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_MATMUL(pattern, dtype, T)                                                       \
  void sparseflow_gpu_matmul_##pattern##_##dtype(                                              \
      const T* A, const T* B, T* C, const int32_t* rowMask, int32_t M, int32_t N, int32_t K) { \
    if (M <= 0 || N <= 0 || K < 0) return;                                                     \
    for_this_cpu(masked_matmul_##dtype)(M, K, N, Address(A), Address(B), Address(rowMask),     \
                                        Address(C));                                           \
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
