// Halide cannot take a run-time number of tables, so this driver loops over the segments, round the
// generated row copy. Each task takes the same share of every segment's lookups, and so fills one
// stretch of the output. It goes in small pieces, and fetches the rows of each a turn ahead.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <span>
#include <utility>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/sparseflow/kernels.h>
#include <fusewright/runtime/sparseflow/sparseflow.h>

namespace fusewright::sparseflow {
namespace {

constexpr int64_t task_bytes = int64_t{1} << 17;
constexpr int64_t piece_bytes = 1 << 12;
constexpr int64_t line_bytes = 64;

struct Job {
  std::span<const sparseflow_segment> segments;
  GatherKernel* kernel;
  int64_t element_bytes;
  char* out;
  int64_t batch;
  int64_t row_elements = 0;
  int64_t tasks = 1;
  std::atomic<bool> saw_bad_id = false;
};

bool is_valid(int64_t id, int64_t rows) { return id >= -rows && id < rows; }

/// `batch` x `lookups` ids of one segment, whose rows start at `out`.
struct Piece {
  const sparseflow_segment* segment = nullptr;
  const int64_t* ids = nullptr;
  int64_t batch = 0, lookups = 0;
  char* out = nullptr;
};

/// GCC drops the calls of a function that only prefetches, unless it is inlined first.
[[gnu::always_inline]] inline void prefetch(const char* start, int64_t bytes) {
  const int64_t length = std::min(bytes, piece_bytes);
  for (int64_t offset = 0; offset < length; offset += line_bytes)
    __builtin_prefetch(start + offset);
  if (length > 0) __builtin_prefetch(start + length - 1);
}

/// Both where they come from and where they go, since a store reads its line first. It checks the
/// ids on the way.
void prefetch_rows(Job& job, const Piece& piece) {
  const auto [table, ids, rows, width, lookups] = *piece.segment;
  const int64_t bytes = width * job.element_bytes;
  for (int64_t row = 0; row < piece.batch; ++row) {
    prefetch(piece.out + row * job.row_elements * job.element_bytes, piece.lookups * bytes);
    for (const int64_t id : std::span(piece.ids + row * piece.lookups, piece.lookups)) {
      if (is_valid(id, rows)) {
        prefetch(static_cast<const char*>(table) + (id < 0 ? id + rows : id) * bytes, bytes);
      } else {
        job.saw_bad_id.store(true, std::memory_order_relaxed);
      }
    }
  }
}

void copy_rows(const Job& job, const Piece& piece) {
  if (piece.segment == nullptr || piece.segment->width == 0) return;
  const auto& [from, ids, batch, lookups, out] = piece;
  const sparseflow_segment& segment = *from;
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
  Piece waiting;
  for (const sparseflow_segment& segment : job.segments) {
    const int64_t lookups = segment.lookups;
    const int64_t share = (job.batch * lookups + job.tasks - 1) / job.tasks;
    const int64_t end = std::min(share * (task + 1), job.batch * lookups);
    const int64_t most = piece_bytes / std::max(segment.width * job.element_bytes, line_bytes) + 1;
    // A piece is part of one output row, or some whole rows.
    for (int64_t next = std::min(share * task, end); next < end;) {
      const int64_t first = next % lookups;
      const int64_t room = std::min(end - next, most);
      const int64_t count = std::min(lookups - first, room);
      const int64_t rows = count == lookups ? room / lookups : 1;
      const int64_t offset = next / lookups * job.row_elements + column + first * segment.width;
      const Piece piece{&segment, segment.ids + next, rows, count,
                        job.out + offset * job.element_bytes};
      prefetch_rows(job, piece);
      copy_rows(job, std::exchange(waiting, piece));
      next += rows * count;
    }
    column += lookups * segment.width;
  }
  copy_rows(job, waiting);
  return 0;
}

template <typename T>
void gather_concat(std::span<const sparseflow_segment> segments, T* out, int64_t batch,
                   int32_t* bad_id) {
  if (batch <= 0) return;
  Job job{segments, for_this_cpu(sizeof(T) == 4 ? gather_rows_u32 : gather_rows_u16), sizeof(T),
          reinterpret_cast<char*>(out), batch};
  for (const sparseflow_segment& segment : segments) {
    job.row_elements += int64_t{segment.lookups} * segment.width;
  }
  const int64_t bytes = batch * job.row_elements * job.element_bytes;
  job.tasks = std::clamp<int64_t>(bytes / task_bytes, 1, INT32_MAX);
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
