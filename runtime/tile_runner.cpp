#include <fusewright/runtime/tile_runner.h>

#include <pthread.h>

#include <algorithm>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/frame.h>
#include <fusewright/runtime/run_apart.h>

namespace fusewright::runtime {
namespace {

/// With so many items for each thread, one more on some of them costs less than a further pass.
constexpr int64_t many_items = 12;

}  // namespace

int tile_loop_at(const Program& program, int step, int least) {
  const std::span<const TileLoop> loops = program[program.tile_loops];
  const auto found = std::ranges::lower_bound(loops.subspan(least), step, {}, &TileLoop::first);
  return found != loops.end() && found->first == step ? static_cast<int>(found - loops.begin())
                                                      : -1;
}

TileRunner::~TileRunner() {
  for (Frame* frame : frames_) destroy(frame);
}

Status TileRunner::run(int number, Frame& frame, Observer* observer) {
  const TileLoop& loop = program_[program_.tile_loops][number];
  // A loop round this one may have scaled the count down already.
  const int64_t count = frame.scalars[program_[loop.sizes][0]];
  // It is read once, since another thread may set it at any time.
  const int threads = thread_count();
  const int64_t tiles_each = count / dims_[loop.least_items] / threads;
  if (loop.workspace < 0 && tiles_each > 1) return run_in_turn(number, frame, observer, tiles_each);
  if (loop.workspace >= 0 && tiles_each > 0 && threads > 1)
    return run_in_parallel(number, frame, observer, threads);
  return run_body(number, frame, observer);
}

Status TileRunner::run_body(int number, Frame& frame, Observer* observer) {
  const std::span<const TileLoop> loops = program_[program_.tile_loops];
  Status status = Status::ok;
  for (int i = loops[number].first; i < loops[number].end && status == Status::ok; ++i) {
    if (const int inner = tile_loop_at(program_, i, number + 1); inner >= 0) {
      status = run(inner, frame, observer);
      i = loops[inner].end - 1;
      continue;
    }
    if (observer != nullptr) observer->before({program_, i, dims_, frame.buffers.data()});
    if (variants_[i] != nullptr) status = frame.launch(*variants_[i], kernels_, &Queue::host());
    if (observer != nullptr) observer->after({program_, i, dims_, frame.buffers.data()});
  }
  return status;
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
  const int64_t divided = count / threads < many_items ? count / threads * threads : count;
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
  const int64_t all = frame.scalars[extent];
  select(first, items);
  const Status status = run_body(number, frame, observer);
  select(-first, all);
  return status;
}

bool TileRunner::reserve_frames(int count) {
  while (std::ssize(frames_) < count) {
    auto* frame = create<Frame>(program_);
    if (frame == nullptr || !*frame || !frames_.append(frame)) {
      destroy(frame);
      return false;
    }
  }
  return true;
}

}  // namespace fusewright::runtime
