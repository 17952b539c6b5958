#include <fusewright/runtime/tile_runner.h>

#include <pthread.h>

#include <algorithm>
#include <cstring>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/frame.h>
#include <fusewright/runtime/region_runner.h>
#include <fusewright/runtime/run_apart.h>

namespace fusewright::runtime {
namespace {

/// With so many items for each thread, one more on some of them costs less than a further pass.
constexpr int64_t many_items = 12;

}  // namespace

TileRunner::~TileRunner() {
  for (Frame* frame : frames_) destroy(frame);
}

Progress TileRunner::run_at(int step, Frame& frame, Observer* observer, int least) {
  const std::span<const TileLoop> loops = program_[program_.tile_loops];
  for (const TileLoop& loop :
       std::ranges::equal_range(loops.subspan(least), step, {}, &TileLoop::first)) {
    const auto number = static_cast<int>(&loop - loops.data());
    // A loop round this one may have scaled the count down already.
    const int64_t count = frame.scalars[program_[loop.sizes][0]];
    // It is read once, since another thread may set it at any time.
    const int threads = thread_count();
    const int64_t tiles_each = count / dims_[loop.least_items] / threads;
    if (loop.workspace < 0 && tiles_each > 1)
      return {loop.end - step, run_in_turn(number, frame, observer, tiles_each)};
    if (loop.workspace >= 0 && tiles_each > 0 && threads > 1)
      return {loop.end - step, run_in_parallel(number, frame, observer, threads)};
  }
  return {};
}

Status TileRunner::run_in_turn(int number, Frame& frame, Observer* observer, int64_t tiles) {
  const TileLoop& loop = program_[program_.tile_loops][number];
  const int64_t count = frame.scalars[program_[loop.sizes][0]];
  Status status = Status::ok;
  for (int64_t i = 0; i < tiles && status == Status::ok; ++i) {
    const int64_t first = count * i / tiles;
    status = run_tile(number, frame, observer, first, count * (i + 1) / tiles - first);
  }
  return status;
}

Status TileRunner::run_in_parallel(int number, Frame& frame, Observer* observer, int threads) {
  const TileLoop& loop = program_[program_.tile_loops][number];
  if (!reserve_frames(threads)) return out_of_memory_for_context();
  const int64_t count = dims_[program_[loop.sizes][0]];
  // A few items that do not divide evenly come last, with all threads on each kernel.
  const bool has_rest = count / threads < many_items && count % threads >= dims_[loop.least_items];
  const int64_t divided = has_rest ? count / threads * threads : count;
  uint8_t* const workspace = frame.buffers[loop.workspace].host;
  const int64_t item_bytes = dims_[program_[program_.storage][loop.workspace].bytes] / count;
  const pthread_t caller = pthread_self();
  const Status status = run_apart(threads, [&](int tile) {
    const int64_t first = divided * tile / threads;
    const int64_t items = divided * (tile + 1) / threads - first;
    Frame& own = *frames_.begin()[tile];
    own.copy_from(frame);
    for (const int32_t storage : program_[loop.inner]) {
      uint8_t*& address = own.buffers[storage].host;
      address = workspace + first * item_bytes + (address - workspace) / count * items;
    }
    const bool is_caller = pthread_equal(pthread_self(), caller) != 0;
    return run_tile(number, own, is_caller ? observer : nullptr, first, items);
  });
  if (status != Status::ok || divided == count) return status;
  return run_tile(number, frame, observer, divided, count - divided);
}

Status TileRunner::run_tile(int number, Frame& frame, Observer* observer, int64_t first,
                            int64_t items) {
  const TileLoop& loop = program_[program_.tile_loops][number];
  const DimIndex extent = program_[loop.sizes][0];
  const auto select = [&](int64_t skipped, int64_t count) {
    for (const DimIndex size : program_[loop.sizes])
      frame.scalars[size] = static_cast<int32_t>(dims_[size] / dims_[extent] * count);
    for (const int32_t storage : program_[loop.sliced]) {
      const int64_t bytes = dims_[program_[program_.storage][storage].bytes];
      frame.buffers[storage].host += bytes / dims_[extent] * skipped;
    }
  };
  // The steps find a tile's copy of an interleaved tensor under the number of the whole.
  const auto swap_copies = [&] {
    for (const Interleaved& each : program_[loop.interleaved])
      std::swap(frame.buffers[each.storage].host, frame.buffers[each.copy].host);
  };
  const auto for_each_run = [&](const Interleaved& tensor, const auto& copy) {
    const int64_t bytes = dims_[program_[program_.storage][tensor.storage].bytes];
    const int64_t runs = bytes > 0 ? dims_[tensor.runs] : 0;
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t item_bytes = bytes / runs / dims_[extent];
      copy(frame.buffers[tensor.storage].host + (run * dims_[extent] + first) * item_bytes,
           frame.buffers[tensor.copy].host + run * items * item_bytes, items * item_bytes);
    }
  };
  const int64_t all = frame.scalars[extent];
  select(first, items);
  for (const Interleaved& each : program_[loop.interleaved]) {
    if (each.is_read != 0)
      for_each_run(each, [](void* whole, void* own, size_t n) { std::memcpy(own, whole, n); });
  }
  swap_copies();
  const Status status = run_body(number, frame, observer);
  swap_copies();
  for (const Interleaved& each : program_[loop.interleaved]) {
    if (each.is_written != 0)
      for_each_run(each, [](void* whole, void* own, size_t n) { std::memcpy(whole, own, n); });
  }
  select(-first, all);
  return status;
}

Status TileRunner::run_body(int number, Frame& frame, Observer* observer) {
  const TileLoop& loop = program_[program_.tile_loops][number];
  return walk_steps(
      {program_, loop.first, dims_, frame.buffers.data()}, loop.end, observer,
      [&](int step) { return run_at(step, frame, observer, number + 1); },
      [&](int step) { return run_step(step, frame); });
}

Status TileRunner::run_step(int position, Frame& frame) const {
  if (program_[program_.steps][position].kind == Step::launch)
    return variants_[position] != nullptr ? frame.launch(*variants_[position]) : Status::ok;
  RegionRunner* runner = frame.runner_of(position);
  return runner != nullptr ? runner->run_tile(frame) : out_of_memory_for_context();
}

bool TileRunner::reserve_frames(int count) {
  while (std::ssize(frames_) < count) {
    auto* frame = create<Frame>(executable_, Queue::host());
    if (frame == nullptr || !*frame || !frames_.append(frame)) {
      destroy(frame);
      return false;
    }
  }
  return true;
}

}  // namespace fusewright::runtime
