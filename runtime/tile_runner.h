#pragma once

#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/observer.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

class Frame;

/// The outermost of a program's tile loops, from number `least` on, that starts at `step`; or -1.
int tile_loop_at(const Program& program, int step, int least = 0);

/// Runs the tile loops of a program for a CPU.
class TileRunner {
 public:
  /// The executor fills `dims`, and the `variants` of the steps, before it runs a loop.
  TileRunner(const Program& program, const KernelEntry* kernels, const int64_t* dims,
             const Variant* const* variants)
      : program_(program), kernels_(kernels), dims_(dims), variants_(variants) {}
  TileRunner(const TileRunner&) = delete;
  TileRunner& operator=(const TileRunner&) = delete;
  ~TileRunner();

  /// It leaves the `frame` as it found it. An `observer` sees what the calling thread does.
  Status run(int number, Frame& frame, Observer* observer);

 private:
  Status run_body(int number, Frame& frame, Observer* observer);
  Status run_in_turn(int number, Frame& frame, Observer* observer, int64_t tiles);
  Status run_in_parallel(int number, Frame& frame, Observer* observer, int threads);
  /// Runs the body on so many `items`, from the `first` on.
  Status run_tile(int number, Frame& frame, Observer* observer, int64_t first, int64_t items);
  [[nodiscard]] bool reserve_frames(int count);

  const Program& program_;
  const KernelEntry* kernels_;
  const int64_t* dims_;
  const Variant* const* variants_;
  GrowingArray<Frame*> frames_;  // of the tiles that run at once
};

}  // namespace fusewright::runtime
