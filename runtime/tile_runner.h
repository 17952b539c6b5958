#pragma once

#include <fusewright/runtime/executable.h>
#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/step_walk.h>

namespace fusewright::runtime {

class Frame;

/// Runs the tile loops of a program for a CPU.
class TileRunner {
 public:
  /// The executor fills `dims`, and the `variants` of the steps, before it runs a loop.
  TileRunner(const Executable& executable, const int64_t* dims, const Variant* const* variants)
      : executable_(executable), program_(*executable.program), dims_(dims), variants_(variants) {}
  TileRunner(const TileRunner&) = delete;
  TileRunner& operator=(const TileRunner&) = delete;
  ~TileRunner();

  /// Runs the outermost loop, from number `least` on, that starts at `step` and has enough items
  /// for several tiles. It leaves the `frame` as it found it. An `observer` sees what the calling
  /// thread does.
  Progress run_at(int step, Frame& frame, Observer* observer, int least = 0);

 private:
  Status run_in_turn(int number, Frame& frame, Observer* observer, int64_t tiles);
  Status run_in_parallel(int number, Frame& frame, Observer* observer, int threads);
  /// Runs the body on so many `items`, from the `first` on.
  Status run_tile(int number, Frame& frame, Observer* observer, int64_t first, int64_t items);
  Status run_body(int number, Frame& frame, Observer* observer);
  Status run_step(int position, Frame& frame) const;
  [[nodiscard]] bool reserve_frames(int count);

  const Executable& executable_;
  const Program& program_;
  const int64_t* dims_;
  const Variant* const* variants_;
  GrowingArray<Frame*> frames_;  // of the tiles that run at once
};

}  // namespace fusewright::runtime
