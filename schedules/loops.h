// Loop structures that the schedule families share.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <vector>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// About the least work, in elements, that repays a hand-over to another thread.
inline constexpr int task_grain = 1 << 14;

inline constexpr int longest_unrolled_row = 256;
/// The widest window that the depthwise schedule unrolls.
inline constexpr int max_depthwise_taps = 11;

/// `ceil_div`, with a `size` of 0 taken as 1. It names each operand once: Halide takes many seconds
/// over the bounds of loops whose extents are long.
inline Dim parts_of(const Dim& count, const Dim& size) { return (count - 1) / max(size, 1) + 1; }

/// A larger window keeps a loop, or its code would spill.
inline constexpr int max_unrolled_taps = 9;

/// Enough tasks to keep the threads evenly busy, where each further task repeats some work.
inline Dim wanted_tasks(const Kernel& k) { return 3 * k.threads() - 2; }

/// The last axis whose extent is not 1, which is the one that is contiguous in memory.
std::optional<int> innermost_axis(const Shape& shape);

/// `width`, or for a fixed `extent` below it, the largest power of two that fits.
int fit_width(int width, const Dim& extent);

/// `count`, or for a fixed `limit` below it, that; but at least 1.
int at_most(int count, const Dim& limit);

/// Asks for a variant of the kernel in which `count` is at most `limit`, unless only an empty batch
/// would take it.
bool when_at_most(Kernel& k, const Dim& count, const Dim& limit);

/// The `choices` in the order of how far tiles of their `size` overshoot a fixed `extent`. Those
/// that do so by the same number of 1 / `grades` of it keep their order.
std::vector<int> by_waste(std::vector<int> choices, const Dim& extent, int grades,
                          const std::function<int(int)>& size = std::identity());

Halide::Stage last_update(Halide::Func func);

/// The order, for `reorder`, that puts `variable` inside all the loops of `domain`.
std::vector<Halide::VarOrRVar> inside(const Halide::Var& variable, const Halide::RDom& domain);

/// Vectorizes the loop over `axis` of a pure stage. The loop over its vectors keeps the name.
void vectorize_axis(Halide::Func func, int axis, const Dim& extent, int width);

/// Vectorizes the loop over `x` of any stage, with a masked tail. It too keeps the name.
void vectorize_rows(const Kernel& k, Halide::Stage stage, const Halide::Var& x);
void vectorize_rows(Halide::Stage stage, const Halide::Var& x, int width);

/// Whether an expanded value is a chain of operations that would wait on its own results if it ran
/// on one vector at a time, and is not too long to compile several times.
bool gains_by_interleaving(const Expr& value);
/// The lanes in which to compute the rows of a staged operand: several vectors, if it gains by
/// that.
int staging_lanes(const Kernel& k, const Tensor& stage);

/// Unrolls the output's loop over the vectors of a short `axis`, if it reads an operand at other
/// places along that than its own. Choices between halves of a row then fold away.
void unroll_if_choosing(Kernel& k, int axis, int width);

/// Fuses adjacent `loops`, innermost first, and runs them in parallel, in tasks of about
/// `task_grain`. The product of `work` is what one iteration does. Small loops thus stay on one
/// thread. Returns the loop over the iterations of a task.
Halide::VarOrRVar parallelize(Halide::Stage stage, const std::vector<Halide::VarOrRVar>& loops,
                              const Shape& work, int64_t grain = task_grain);

/// The same for loops over the `axes` of a pure stage, outermost first, where those loops have the
/// `extents`. The innermost stay as they are while a task can hold them whole, since a fused loop
/// divides to find each of its indices. For that reason too, short rows of symbolic extents are
/// taken in runs. Returns the innermost loop.
Halide::VarOrRVar parallelize_axes(const Halide::Func& func, Axes axes, const Shape& extents,
                                   Shape work);

}  // namespace fusewright
