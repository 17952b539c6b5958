/* The SparseFlow kernels, ABI v0.3. Link libsparseflow with -lpthread -lm.
 *
 * Matrices are dense, row-major and contiguous, aligned only to their element, and never aliased.
 * The x86 functions come first. Any thread may call them at any time, and each picks AVX-512, AVX2
 * or SSE2 at run time. */
#ifndef SPARSEFLOW_H
#define SPARSEFLOW_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The bits of an IEEE binary16 and of a bfloat16 number. */
typedef uint16_t sparseflow_f16;
typedef uint16_t sparseflow_bf16;

/* Row-masked matrix products, named <n>_<m>_<type>. A is M x K, B is K x N and C is M x N.
 *
 * rowMask has (M + 31) / 32 words; row i is active if bit i % 32 of word i / 32 is set, and spare
 * bits mean nothing. An active row of C is that row of A B. An inactive row is zeros, and its row
 * of A is never read. Every element of C is written; K = 0 gives zeros. Sums are kept in f32.
 *
 * The pattern n:m says that n of every m rows are active. That is for the host to check, with
 * sparseflow_check_mask; a kernel obeys whatever mask it is given. */
void sparseflow_gpu_matmul_1_4_f32(const float* A, const float* B, float* C, const int32_t* rowMask,
                                   int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_2_4_f32(const float* A, const float* B, float* C, const int32_t* rowMask,
                                   int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_2_8_f32(const float* A, const float* B, float* C, const int32_t* rowMask,
                                   int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_4_8_f32(const float* A, const float* B, float* C, const int32_t* rowMask,
                                   int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_4_16_f32(const float* A, const float* B, float* C,
                                    const int32_t* rowMask, int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_8_32_f32(const float* A, const float* B, float* C,
                                    const int32_t* rowMask, int32_t M, int32_t N, int32_t K);
void sparseflow_gpu_matmul_1_4_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                   sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                   int32_t K);
void sparseflow_gpu_matmul_2_4_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                   sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                   int32_t K);
void sparseflow_gpu_matmul_2_8_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                   sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                   int32_t K);
void sparseflow_gpu_matmul_4_8_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                   sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                   int32_t K);
void sparseflow_gpu_matmul_4_16_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                    sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                    int32_t K);
void sparseflow_gpu_matmul_8_32_f16(const sparseflow_f16* A, const sparseflow_f16* B,
                                    sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                    int32_t K);
void sparseflow_gpu_matmul_1_4_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                    sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                    int32_t N, int32_t K);
void sparseflow_gpu_matmul_2_4_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                    sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                    int32_t N, int32_t K);
void sparseflow_gpu_matmul_2_8_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                    sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                    int32_t N, int32_t K);
void sparseflow_gpu_matmul_4_8_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                    sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                    int32_t N, int32_t K);
void sparseflow_gpu_matmul_4_16_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                     sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                     int32_t N, int32_t K);
void sparseflow_gpu_matmul_8_32_bf16(const sparseflow_bf16* A, const sparseflow_bf16* B,
                                     sparseflow_bf16* C, const int32_t* rowMask, int32_t M,
                                     int32_t N, int32_t K);

typedef struct {
  const void* table;  /* rows x width */
  const int64_t* ids; /* batch x lookups; a negative id counts from the end */
  int64_t rows;
  int32_t width, lookups;
} sparseflow_segment;

/* Gather-concat. Row r of out is, for each segment in turn, the `lookups` table rows that ids[r]
 * names. An id outside [-rows, rows) reads nothing, gives zeros, and sets *bad_id to 1 if bad_id is
 * not null. Nothing else changes *bad_id. */
void sparseflow_gpu_gather_concat_2_f32(sparseflow_segment a, sparseflow_segment b, float* out,
                                        int64_t batch, int32_t* bad_id);
void sparseflow_gpu_gather_concat_2_f16(sparseflow_segment a, sparseflow_segment b,
                                        sparseflow_f16* out, int64_t batch, int32_t* bad_id);
void sparseflow_gpu_gather_concat_2_bf16(sparseflow_segment a, sparseflow_segment b,
                                         sparseflow_bf16* out, int64_t batch, int32_t* bad_id);
void sparseflow_gpu_gather_concat_3_f32(sparseflow_segment a, sparseflow_segment b,
                                        sparseflow_segment c, float* out, int64_t batch,
                                        int32_t* bad_id);
void sparseflow_gpu_gather_concat_3_f16(sparseflow_segment a, sparseflow_segment b,
                                        sparseflow_segment c, sparseflow_f16* out, int64_t batch,
                                        int32_t* bad_id);
void sparseflow_gpu_gather_concat_3_bf16(sparseflow_segment a, sparseflow_segment b,
                                         sparseflow_segment c, sparseflow_bf16* out, int64_t batch,
                                         int32_t* bad_id);
void sparseflow_gpu_gather_concat_n_f32(const sparseflow_segment* segments, int32_t count,
                                        float* out, int64_t batch, int32_t* bad_id);
void sparseflow_gpu_gather_concat_n_f16(const sparseflow_segment* segments, int32_t count,
                                        sparseflow_f16* out, int64_t batch, int32_t* bad_id);
void sparseflow_gpu_gather_concat_n_bf16(const sparseflow_segment* segments, int32_t count,
                                         sparseflow_bf16* out, int64_t batch, int32_t* bad_id);

/* The helpers for masks return the index of the first block or row at fault, or one of these. A
 * pattern is valid if m divides 32 and n lies in [1, m]. -0 counts as zero, and NaN does not. */
enum { SPARSEFLOW_OK = -1, SPARSEFLOW_BAD_PATTERN = -2 };

/* Finds the first block of m rows in which not exactly n are active. A last, partial block may have
 * fewer. */
int32_t sparseflow_check_mask(const int32_t* rowMask, int32_t M, int32_t n, int32_t m);

/* Makes the rows of A that are not zero active, and as many zero rows as the pattern still needs.
 * Finds the first block that has more than n such rows; the mask then has them all. */
int32_t sparseflow_build_mask_f32(const float* A, int32_t* rowMask, int32_t M, int32_t K, int32_t n,
                                  int32_t m);
int32_t sparseflow_build_mask_f16(const sparseflow_f16* A, int32_t* rowMask, int32_t M, int32_t K,
                                  int32_t n, int32_t m);
int32_t sparseflow_build_mask_bf16(const sparseflow_bf16* A, int32_t* rowMask, int32_t M, int32_t K,
                                   int32_t n, int32_t m);

/* Keeps the n rows of largest Euclidean norm in each block, sets the others to zero, and writes the
 * mask. Of equal rows the earlier is kept, and the norm of a row with a NaN is infinite. */
int32_t sparseflow_prune_f32(float* A, int32_t* rowMask, int32_t M, int32_t K, int32_t n,
                             int32_t m);
int32_t sparseflow_prune_f16(sparseflow_f16* A, int32_t* rowMask, int32_t M, int32_t K, int32_t n,
                             int32_t m);
int32_t sparseflow_prune_bf16(sparseflow_bf16* A, int32_t* rowMask, int32_t M, int32_t K, int32_t n,
                              int32_t m);

/* Finds the first inactive row of A that is not zero, and whose product a kernel would drop. */
int32_t sparseflow_check_inactive_rows_f32(const float* A, const int32_t* rowMask, int32_t M,
                                           int32_t K);
int32_t sparseflow_check_inactive_rows_f16(const sparseflow_f16* A, const int32_t* rowMask,
                                           int32_t M, int32_t K);
int32_t sparseflow_check_inactive_rows_bf16(const sparseflow_bf16* A, const int32_t* rowMask,
                                            int32_t M, int32_t K);

/* The threads that a call may use. With 0, the default, that is FUSEWRIGHT_NUM_THREADS or else the
 * CPUs that the process has. */
void sparseflow_set_threads(int32_t count);

/* On a GPU.
 *
 * sparseflow.ptx, the .cubin files and the .hsaco files hold a kernel of the same name and
 * arguments for each sparseflow_gpu_matmul and sparseflow_gpu_gather_concat function above. These
 * use no shared memory, and are right with any grid and any block.
 *
 * Beside each product is <its name>_tiled, with the same arguments, which uses shared memory and
 * matrix instructions; on NVIDIA's GPUs, f32 takes three TF32 products and is as accurate as f32.
 * It needs blocks of 256 x 1 x 1 threads, in a grid of G x 1 x 1. Any G is right, and ceil(M / (128
 * m / n)) * ceil(N / 128) gives each block one tile. It is fastest if the pointers and the rows are
 * aligned to 16 bytes. The matrix instructions of gfx90a take subnormal inputs for zero.
 * sparseflow.sm_90a.cubin holds the wgmma kernels, which are only for the launchers.
 *
 * The functions below launch them. They load the vendor's driver, with dlopen: link -ldl. Each
 * returns 0 or the cause of its failure, and sparseflow_error gives that thread's last message. */
enum { SPARSEFLOW_CUDA = 1, SPARSEFLOW_ROCM = 2 };
enum {
  SPARSEFLOW_BAD_ARGUMENT = 1,
  SPARSEFLOW_BAD_SIZES = 2,
  SPARSEFLOW_OUT_OF_MEMORY = 5,
  SPARSEFLOW_NO_GPU = 7,    /* no driver, or no device */
  SPARSEFLOW_WRONG_GPU = 8, /* no kernels for its architecture */
  SPARSEFLOW_GPU_ERROR = 9
};
const char* sparseflow_error(void);

/* The kernels, loaded in one context. It is for one thread at a time. */
typedef struct sparseflow_gpu sparseflow_gpu;

/* Uses the current CUDA context or HIP device. `image` is NULL for the kernels that the library
 * holds, or sparseflow.cu compiled for another GPU; that must stay until the handle is closed. */
int sparseflow_gpu_open(int32_t vendor, const void* image, sparseflow_gpu** gpu);
/* Wait for your streams first. */
void sparseflow_gpu_close(sparseflow_gpu* gpu);

/* A launcher takes device pointers, queues one kernel on `stream` (a CUstream, a hipStream_t or
 * NULL), and does not wait for it. A product uses the tiled kernel if M and N are at least 64 and K
 * at least 16. A handle checks the tiled kernel of a pattern and a type against the plain one
 * before it first uses it, and waits for that. If they differ it warns on standard error, and keeps
 * to the plain one. With FUSEWRIGHT_SPARSEFLOW_WGMMA=1, a large and aligned product on an H100 uses
 * the wgmma kernel. */
int sparseflow_launch_matmul_f32(sparseflow_gpu* gpu, void* stream, int32_t n, int32_t m,
                                 const float* A, const float* B, float* C, const int32_t* rowMask,
                                 int32_t M, int32_t N, int32_t K);
int sparseflow_launch_matmul_f16(sparseflow_gpu* gpu, void* stream, int32_t n, int32_t m,
                                 const sparseflow_f16* A, const sparseflow_f16* B,
                                 sparseflow_f16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                 int32_t K);
int sparseflow_launch_matmul_bf16(sparseflow_gpu* gpu, void* stream, int32_t n, int32_t m,
                                  const sparseflow_bf16* A, const sparseflow_bf16* B,
                                  sparseflow_bf16* C, const int32_t* rowMask, int32_t M, int32_t N,
                                  int32_t K);

/* For the _n launchers, `segments` is in device memory too. */
int sparseflow_launch_gather_concat_2_f32(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                          sparseflow_segment b, float* out, int64_t batch,
                                          int32_t* bad_id);
int sparseflow_launch_gather_concat_2_f16(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                          sparseflow_segment b, sparseflow_f16* out, int64_t batch,
                                          int32_t* bad_id);
int sparseflow_launch_gather_concat_2_bf16(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                           sparseflow_segment b, sparseflow_bf16* out,
                                           int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_3_f32(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                          sparseflow_segment b, sparseflow_segment c, float* out,
                                          int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_3_f16(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                          sparseflow_segment b, sparseflow_segment c,
                                          sparseflow_f16* out, int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_3_bf16(sparseflow_gpu* gpu, void* stream, sparseflow_segment a,
                                           sparseflow_segment b, sparseflow_segment c,
                                           sparseflow_bf16* out, int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_n_f32(sparseflow_gpu* gpu, void* stream,
                                          const sparseflow_segment* segments, int32_t count,
                                          float* out, int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_n_f16(sparseflow_gpu* gpu, void* stream,
                                          const sparseflow_segment* segments, int32_t count,
                                          sparseflow_f16* out, int64_t batch, int32_t* bad_id);
int sparseflow_launch_gather_concat_n_bf16(sparseflow_gpu* gpu, void* stream,
                                           const sparseflow_segment* segments, int32_t count,
                                           sparseflow_bf16* out, int64_t batch, int32_t* bad_id);

#ifdef __cplusplus
}
#endif

#endif
