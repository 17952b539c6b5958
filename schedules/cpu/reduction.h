// What the CPU's two schedules for reductions share.
#pragma once

#include <vector>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// What one row costs: the longest reduction, or the sweep over the output.
Shape row_work(Kernel& k, const Axes& swept);

/// Orders the output's loops as `within`, the swept axes, then the others, which run in parallel.
/// Their loops have the `extents`. Returns the level of a `block` of rows.
Halide::LoopLevel order_rows(Kernel& k, std::vector<Halide::VarOrRVar> within, const Axes& swept,
                             Shape extents, Shape work, int block = 1);

/// Whether the terms of a column would each wait for the last, unless four vectors of columns run
/// side by side.
bool has_long_columns(const Kernel& k);

/// For a kernel that `has_total_for_each_column`: each of `width` lanes takes the terms of its own
/// column, in order.
void schedule_columns(Kernel& k, int width);

/// The same for rows that are too short to fill vectors by themselves. False if they are not.
bool try_short_rows(Kernel& k);

}  // namespace fusewright
