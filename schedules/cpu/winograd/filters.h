#pragma once

#include <fusewright/schedules/cpu/winograd/problem.h>

namespace fusewright::winograd {

/// The forms in which the kernel reads the weights. Those of constants are made at compile time,
/// and others at the start of each call.
struct Filters {
  /// [panel of any group, y, x, depth, filter], worked out in f64.
  Tensor transformed;
  /// [group, 0, panel, tap…, channel, filter], for the direct sum. That is how a GEMM packs them,
  /// so a kernel that has both forms holds them once. The transform could not give a very small tap
  /// back.
  Tensor taps;
  /// Whether a weight of this call is NaN, or not below `largest_winograd_weight`.
  Expr are_huge;
};

/// Each block of tiles transforms a panel of filters for itself, at `panel_level`, if there is only
/// one block or if all the panels would not stay in the cache.
Filters prepare_filters(const Problem& problem, const Halide::LoopLevel& panel_level);

}  // namespace fusewright::winograd
