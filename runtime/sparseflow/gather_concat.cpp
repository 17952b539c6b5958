// Halide cannot take a run-time number of tables, so this driver loops over the segments. It goes
// in the order of the output, which the CPU then prefetches by itself, and fetches the tables' rows
// a few kilobytes ahead.
//
//   task (parallel): some rows of the output, or a share of one long row
//     row, segment, run of lookups: prefetch a later run, and copy this one
#include <emmintrin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <span>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/sparseflow/kernels.h>
#include <fusewright/runtime/sparseflow/sparseflow.h>

namespace fusewright::sparseflow {
namespace {

constexpr int64_t task_bytes = int64_t{1} << 18;
constexpr int64_t ahead_bytes = 1 << 12;
constexpr int64_t line_bytes = 64;
// A shorter run does not repay the call of the generated kernel.
constexpr int64_t min_run = 8;
constexpr int64_t max_run = 16;
constexpr int64_t max_ahead = 32;  // lookups
// So large an output would not stay in the cache, and streaming it spares a read of each line.
constexpr int64_t min_streamed_bytes = int64_t{1} << 25;
constexpr int64_t vector_bytes = sizeof(__m128i);

struct Job {
  std::span<const sparseflow_segment> segments;
  GatherKernel* kernel;
  int64_t element_bytes;
  char* out;
  int64_t batch;
  int64_t row_bytes = 0;
  int64_t rows_ahead = 1;
  int64_t rows_in_task = 1;
  int64_t tasks_in_row = 1;
  bool streams = false;
  std::atomic<bool> saw_bad_id = false;
};

/// Negative, or past the last row, if the id is out of range.
int64_t row_of(int64_t id, int64_t rows) { return id < 0 ? id + rows : id; }
bool is_valid(int64_t row, int64_t rows) { return row >= 0 && row < rows; }

/// GCC drops the calls of a function that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void prefetch(const sparseflow_segment& segment, int64_t id,
                                            int64_t bytes) {
  const int64_t row = row_of(id, segment.rows);
  if (!is_valid(row, segment.rows)) return;
  const char* start = static_cast<const char*>(segment.table) + row * bytes;
  const char* end = start + std::min(bytes, ahead_bytes);
  for (const char* line = start - reinterpret_cast<uintptr_t>(start) % line_bytes; line < end;
       line += line_bytes) {
    __builtin_prefetch(line);
  }
}

/// Copies whole vectors past the cache, to an address that is aligned for them.
void stream(const char* from, int64_t bytes, char* to) {
  for (int64_t at = 0; at < bytes; at += vector_bytes) {
    _mm_stream_si128(reinterpret_cast<__m128i*>(to + at),
                     _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at)));
  }
}

/// Copies `count` lookups of a segment, from the `first` of all its ids, and prefetches as many.
[[gnu::always_inline]] inline void copy_run(Job& job, const sparseflow_segment& segment,
                                            int64_t first, int64_t count, char* out) {
  const int64_t bytes = segment.width * job.element_bytes;
  const int64_t last = job.batch * segment.lookups - 1;
  const int64_t ahead = std::min(job.rows_ahead * segment.lookups, max_ahead);
  // The kernel needs a row to exist, and counts in 32 bits.
  const bool by_kernel = !job.streams && count >= min_run && bytes > 0 &&
                         bytes * count <= max_run * ahead_bytes && segment.rows > 0 &&
                         segment.rows <= INT32_MAX;
  for (int64_t i = 0; i < count; ++i) {
    prefetch(segment, segment.ids[std::min(first + i + ahead, last)], bytes);
    const int64_t row = row_of(segment.ids[first + i], segment.rows);
    if (!is_valid(row, segment.rows)) {
      job.saw_bad_id.store(true, std::memory_order_relaxed);
      std::fill_n(out + i * bytes, bytes, 0);
    } else if (job.streams) {
      stream(static_cast<const char*>(segment.table) + row * bytes, bytes, out + i * bytes);
    } else if (!by_kernel) {
      std::copy_n(static_cast<const char*>(segment.table) + row * bytes, bytes, out + i * bytes);
    }
  }
  if (by_kernel) {
    job.kernel(static_cast<int32_t>(segment.rows), segment.width, 1, static_cast<int32_t>(count),
               Address(segment.table), Address(segment.ids + first), Address(out));
  }
}

int run_task(void* job_address, int task, uint8_t* /*closure*/) {
  Job& job = *static_cast<Job*>(job_address);
  const int64_t parts = job.tasks_in_row;
  const int64_t part = task % parts;
  const int64_t first_row = task / parts * job.rows_in_task;
  const int64_t end_row = std::min(first_row + job.rows_in_task, job.batch);
  for (int64_t row = first_row; row < end_row; ++row) {
    char* out = job.out + row * job.row_bytes;
    for (const sparseflow_segment& segment : job.segments) {
      const int64_t lookups = segment.lookups;
      const int64_t bytes = segment.width * job.element_bytes;
      if (lookups == 1 && parts == 1) {
        copy_run(job, segment, row, 1, out);
      } else {
        const int64_t end = lookups * (part + 1) / parts;
        for (int64_t next = lookups * part / parts; next < end; next += max_run) {
          copy_run(job, segment, row * lookups + next, std::min(max_run, end - next),
                   out + next * bytes);
        }
      }
      out += lookups * bytes;
    }
  }
  if (job.streams) _mm_sfence();
  return 0;
}

template <typename T>
void gather_concat(std::span<const sparseflow_segment> segments, T* out, int64_t batch,
                   int32_t* bad_id) {
  if (batch <= 0) return;
  Job job{segments, for_this_cpu(sizeof(T) == 4 ? gather_rows_u32 : gather_rows_u16), sizeof(T),
          reinterpret_cast<char*>(out), batch};
  for (const sparseflow_segment& segment : segments) {
    job.row_bytes += int64_t{segment.lookups} * segment.width * job.element_bytes;
  }
  const auto is_whole_vectors = [&](const sparseflow_segment& segment) {
    return segment.width * job.element_bytes % vector_bytes == 0;
  };
  job.streams = batch * job.row_bytes >= min_streamed_bytes &&
                reinterpret_cast<uintptr_t>(out) % vector_bytes == 0 &&
                std::ranges::all_of(segments, is_whole_vectors);
  job.rows_ahead = ahead_bytes / std::max(job.row_bytes, line_bytes) + 1;
  job.tasks_in_row = std::max<int64_t>(job.row_bytes / task_bytes, 1);
  job.rows_in_task = std::max<int64_t>(task_bytes / std::max<int64_t>(job.row_bytes, 1), 1);
  const int64_t tasks = (batch + job.rows_in_task - 1) / job.rows_in_task * job.tasks_in_row;
  runtime::parallel_for(&job, run_task, 0, static_cast<int>(tasks), nullptr);
  if (bad_id != nullptr && job.saw_bad_id) *bad_id = 1;
}

}  // namespace
}  // namespace fusewright::sparseflow

using fusewright::sparseflow::gather_concat;

// NOLINTBEGIN(bugprone-macro-parentheses): T is a type
#define DEFINE_GATHER_CONCAT(dtype, T)                                                            \
  void sparseflow_gpu_gather_concat_2_##dtype(sparseflow_segment a, sparseflow_segment b, T* out, \
                                              int64_t batch, int32_t* bad_id) {                   \
    gather_concat(std::array{a, b}, out, batch, bad_id);                                          \
  }                                                                                               \
  void sparseflow_gpu_gather_concat_3_##dtype(sparseflow_segment a, sparseflow_segment b,         \
                                              sparseflow_segment c, T* out, int64_t batch,        \
                                              int32_t* bad_id) {                                  \
    gather_concat(std::array{a, b, c}, out, batch, bad_id);                                       \
  }                                                                                               \
  void sparseflow_gpu_gather_concat_n_##dtype(const sparseflow_segment* segments, int32_t count,  \
                                              T* out, int64_t batch, int32_t* bad_id) {           \
    if (count > 0) gather_concat({segments, segments + count}, out, batch, bad_id);               \
  }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE_GATHER_CONCAT(f32, float)
DEFINE_GATHER_CONCAT(f16, sparseflow_f16)
DEFINE_GATHER_CONCAT(bf16, sparseflow_bf16)
