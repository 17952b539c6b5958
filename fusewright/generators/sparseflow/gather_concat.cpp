// Halide cannot take a run-time number of tables, so this driver loops over the segments, round the
// generated row copy. Each task takes the same share of every segment's lookups, and so fills one
// stretch of the output.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>

#include <fusewright/generators/sparseflow/kernels.h>
#include <fusewright/generators/sparseflow/sparseflow.h>
#include <fusewright/runtime/thread_pool.h>

namespace fusewright::sparseflow {
namespace {

constexpr int64_t task_bytes = int64_t{1} << 17;

struct Job {
  std::span<const sparseflow_segment> segments;
  GatherKernel* kernel;
  int64_t element_bytes;
  char* out;
  int64_t batch;
  bool check_ids;
  int64_t row_elements = 0;
  int64_t tasks = 1;
  std::atomic<bool> saw_bad_id = false;
};

bool is_valid(int64_t id, int64_t rows) { return id >= -rows && id < rows; }

/// `batch` x `lookups` ids, whose rows start at `out`.
void copy_rows(const Job& job, const sparseflow_segment& segment, const int64_t* ids, int64_t batch,
               int64_t lookups, char* out) {
  if (segment.rows > 0 &&
      std::max({segment.rows, job.row_elements, batch * lookups}) <= INT32_MAX) {
    job.kernel(static_cast<int32_t>(segment.rows), segment.width, static_cast<int32_t>(batch),
               static_cast<int32_t>(lookups), Address(segment.table), Address(ids),
               static_cast<int32_t>(job.row_elements), Address(out));
    return;
  }
  // The kernel needs a row to exist, and counts in 32 bits.
  const int64_t bytes = segment.width * job.element_bytes;
  for (int64_t i = 0; i < batch * lookups; ++i) {
    char* target = out + i / lookups * job.row_elements * job.element_bytes + i % lookups * bytes;
    if (is_valid(ids[i], segment.rows)) {
      const int64_t row = ids[i] < 0 ? ids[i] + segment.rows : ids[i];
      std::memcpy(target, static_cast<const char*>(segment.table) + row * bytes, bytes);
    } else {
      std::memset(target, 0, bytes);
    }
  }
}

int run_task(void* job_address, int task, uint8_t* /*closure*/) {
  Job& job = *static_cast<Job*>(job_address);
  int64_t column = 0;
  for (const sparseflow_segment& segment : job.segments) {
    const int64_t lookups = segment.lookups;
    const int64_t share = (job.batch * lookups + job.tasks - 1) / job.tasks;
    const int64_t end = std::min(share * (task + 1), job.batch * lookups);
    int64_t next = std::min(share * task, end);
    const auto is_bad = [&](int64_t id) { return !is_valid(id, segment.rows); };
    if (job.check_ids && std::any_of(segment.ids + next, segment.ids + end, is_bad)) {
      job.saw_bad_id = true;
    }

    // A share is the rest of one output row, then whole rows, then the start of another.
    while (next < end && segment.width > 0) {
      const int64_t first = next % lookups;
      const int64_t count = std::min(lookups - first, end - next);
      const int64_t rows = count == lookups ? (end - next) / lookups : 1;
      const int64_t offset = next / lookups * job.row_elements + column + first * segment.width;
      copy_rows(job, segment, segment.ids + next, rows, count,
                job.out + offset * job.element_bytes);
      next += rows * count;
    }
    column += lookups * segment.width;
  }
  return 0;
}

template <typename T>
void gather_concat(std::span<const sparseflow_segment> segments, T* out, int64_t batch,
                   int32_t* bad_id) {
  if (batch <= 0) return;
  Job job{segments,  for_this_cpu(sizeof(T) == 4 ? gather_rows_u32 : gather_rows_u16),
          sizeof(T), reinterpret_cast<char*>(out),
          batch,     bad_id != nullptr};
  for (const sparseflow_segment& segment : segments) {
    job.row_elements += int64_t{segment.lookups} * segment.width;
  }
  job.tasks =
      std::clamp<int64_t>(batch * job.row_elements * job.element_bytes / task_bytes, 1, INT32_MAX);
  runtime::parallel_for(&job, run_task, 0, static_cast<int>(job.tasks), nullptr);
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
