// How the GPU families number blocks and threads. Each is one loop, and a stage that lives in a
// block has the bare loop variables as its first axes: so Halide cannot get its bounds wrong.
#pragma once

#include <Halide.h>

#include <string>
#include <vector>

#include <fusewright/schedules/kernel.h>

namespace fusewright::gpu {

inline constexpr int block_threads = 256;

/// The elements of a shape in row-major order, cut into groups: one for each block, say.
class Items {
 public:
  Items(Shape shape, int per_group);

  [[nodiscard]] Dim groups() const { return ceil_div(count_, per_group_); }
  /// The same, for the extent of a loop. The elements may be too many for 32 bits.
  [[nodiscard]] Expr loop_extent() const;
  /// Only the last group can lack some.
  [[nodiscard]] Expr exists(const Expr& group, const Expr& slot) const;
  /// The element must exist.
  [[nodiscard]] Index at(const Expr& group, const Expr& slot) const;
  /// That element, or else the last.
  [[nodiscard]] Index nearest(const Expr& group, const Expr& slot) const;

 private:
  [[nodiscard]] Expr in_last_slot(const Expr& group) const;

  Shape shape_;
  Dim count_;
  int per_group_;
  DType counter_;
};

/// `position`, with a promise that it lies in [0, extent) wherever it is used.
Expr within(const Expr& position, const Dim& extent);

/// The coordinates of an element that exists.
Index locate(const Expr& flat, const Shape& shape);

/// Computes `tensor`, whose axis `thread_axis` is the thread, at `level`. Each thread has its own
/// part in registers, or with `shared` all can read all of it.
void place_by_thread(const Tensor& tensor, int thread_axis, const Halide::LoopLevel& level,
                     bool shared = false);

/// Declares a knob whose default depends on the shapes, and reads it.
int knob_from(Kernel& k, const std::string& name, int usual, std::vector<int> values);

}  // namespace fusewright::gpu
