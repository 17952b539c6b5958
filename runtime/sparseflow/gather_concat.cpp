// Halide cannot take a run-time number of tables, so this driver loops over the segments. It goes
// in the order of the output, which the CPU then prefetches by itself, and fetches the tables' rows
// a few kilobytes ahead.
//
//   task (parallel): some rows of the output, or a share of one long row
//     row, segment, run of lookups: prefetch a later run, and copy this one
#include <immintrin.h>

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
  void (*copy_whole_rows)(Job&, int64_t first_row, int64_t end_row) = nullptr;
  std::atomic<bool> saw_bad_id = false;

  [[nodiscard]] int64_t lookups_ahead(const sparseflow_segment& segment) const {
    return std::min(rows_ahead * segment.lookups, max_ahead);
  }
};

bool has_row(const sparseflow_segment& segment, int64_t id) {
  return id >= -segment.rows && id < segment.rows;
}

/// Where a row of `bytes` lies, or null if the id is out of range.
const char* find_row(const sparseflow_segment& segment, int64_t id, int64_t bytes) {
  if (!has_row(segment, id)) return nullptr;
  return static_cast<const char*>(segment.table) + (id < 0 ? id + segment.rows : id) * bytes;
}

/// GCC drops the calls of a function that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void prefetch(const char* row, int64_t bytes) {
  const char* end = row + std::min(bytes, ahead_bytes);
  for (const char* line = row - reinterpret_cast<uintptr_t>(row) % line_bytes; line < end;
       line += line_bytes) {
    __builtin_prefetch(line);
  }
}

/// Stores the `bytes` at `from`, or as many zeros, and prefetches those at `later`.
using CopyLookup = void(const char* from, const char* later, int64_t bytes, char* out);

/// For a multiple of a cache line. Narrower streaming stores would be slower than plain ones.
template <bool streams>
[[gnu::target("avx")]] void copy_lines(const char* from, const char* later, int64_t bytes,
                                       char* out) {
  for (int64_t at = 0; at < bytes; at += line_bytes) {
    __m256i low{};
    __m256i high{};
    if (later != nullptr) __builtin_prefetch(later + at);
    if (from != nullptr) {
      low = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at));
      high = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from + at) + 1);
    }
    auto* to = reinterpret_cast<__m256i*>(out + at);
    streams ? _mm256_stream_si256(to, low) : _mm256_storeu_si256(to, low);
    streams ? _mm256_stream_si256(to + 1, high) : _mm256_storeu_si256(to + 1, high);
  }
}

/// For a few times 16 bytes. The C library is faster at longer ones.
template <bool streams>
void copy_vectors(const char* from, const char* later, int64_t bytes, char* out) {
  for (int64_t at = 0; at < bytes; at += sizeof(__m128i)) {
    __m128i vector{};
    if (later != nullptr) __builtin_prefetch(later + at);
    if (from != nullptr) vector = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + at));
    auto* to = reinterpret_cast<__m128i*>(out + at);
    streams ? _mm_stream_si128(to, vector) : _mm_storeu_si128(to, vector);
  }
}

/// Whole rows of the output. This calls nothing, since each store to the stack would wait in the
/// queue behind those that miss the cache.
template <CopyLookup copy_lookup, bool streams>
[[gnu::target("avx"), gnu::flatten]] void copy_rows(Job& job, int64_t first_row, int64_t end_row) {
  char* out = job.out + first_row * job.row_bytes;
  for (int64_t row = first_row; row < end_row; ++row) {
    for (const sparseflow_segment& segment : job.segments) {
      const int64_t bytes = segment.width * job.element_bytes;
      const int64_t ahead = row + job.rows_ahead < job.batch ? job.lookups_ahead(segment) : 0;
      const int64_t* id = segment.ids + row * segment.lookups;
      for (const int64_t* end = id + segment.lookups; id < end; ++id, out += bytes) {
        const char* from = find_row(segment, *id, bytes);
        const char* later = find_row(segment, id[ahead], bytes);
        if (from == nullptr) job.saw_bad_id.store(true, std::memory_order_relaxed);
        copy_lookup(from, later, bytes, out);
        if (later != nullptr) __builtin_prefetch(later + bytes - 1);
      }
    }
  }
  if (streams) _mm_sfence();
}

/// Copies `count` lookups of a segment, from the `first` of all its ids, and prefetches as many.
[[gnu::always_inline]] inline void copy_run(Job& job, const sparseflow_segment& segment,
                                            int64_t first, int64_t count, char* out) {
  const int64_t bytes = segment.width * job.element_bytes;
  const int64_t last = job.batch * segment.lookups - 1;
  const int64_t ahead = job.lookups_ahead(segment);
  // The kernel needs a row to exist, and counts in 32 bits. It would mask each store of a short
  // one.
  const bool by_kernel = count >= min_run && bytes >= line_bytes &&
                         bytes * count <= max_run * ahead_bytes && segment.rows > 0 &&
                         segment.rows <= INT32_MAX;
  for (int64_t i = 0; i < count; ++i) {
    if (const char* later =
            find_row(segment, segment.ids[std::min(first + i + ahead, last)], bytes))
      prefetch(later, bytes);
    if (const int64_t id = segment.ids[first + i]; !has_row(segment, id)) {
      job.saw_bad_id.store(true, std::memory_order_relaxed);
      std::fill_n(out + i * bytes, bytes, 0);
    } else if (!by_kernel) {
      std::copy_n(find_row(segment, id, bytes), bytes, out + i * bytes);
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
  if (job.copy_whole_rows != nullptr) {
    job.copy_whole_rows(job, first_row, end_row);
    return 0;
  }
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
  const auto are_multiples_of = [&](int64_t unit, int64_t most) {
    return std::ranges::all_of(segments, [&](const sparseflow_segment& segment) {
      const int64_t bytes = segment.width * job.element_bytes;
      return bytes > 0 && bytes % unit == 0 && bytes <= most && segment.lookups <= max_ahead;
    });
  };
  const auto streams = [&](size_t alignment) {
    return batch * job.row_bytes >= min_streamed_bytes &&
           reinterpret_cast<uintptr_t>(out) % alignment == 0;
  };
  if (host_isa() >= Isa::avx2 && job.row_bytes <= task_bytes) {
    if (are_multiples_of(line_bytes, ahead_bytes)) {
      job.copy_whole_rows = streams(sizeof(__m256i)) ? copy_rows<copy_lines<true>, true>
                                                     : copy_rows<copy_lines<false>, false>;
    } else if (are_multiples_of(sizeof(__m128i), 4 * line_bytes)) {
      job.copy_whole_rows = streams(sizeof(__m128i)) ? copy_rows<copy_vectors<true>, true>
                                                     : copy_rows<copy_vectors<false>, false>;
    }
  }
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
