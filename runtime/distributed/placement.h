#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>
#include <utility>

namespace fusewright::runtime {

/// How the ranks hold a tensor between them.
struct Placement {
  enum Kind : int32_t {
    replicated,  ///< Each has all of it.
    sharded,     ///< Each has a run of axis `index`.
    // Each has a part of the full shape, and the tensor is this reduction of the parts.
    sum,
    avg,
    max,
    min,
    whole,  ///< Rank `index` has all of it, and the others have nothing.
    halo,   ///< Each has a run of axis `index` that overlaps those of its neighbours.
  };
  Kind kind = replicated;
  int32_t index = 0;
  /// Of a halo: rank r has from `r * step - before` up to `(r + 1) * step + after`.
  int32_t step = 0, before = 0, after = 0;

  [[nodiscard]] bool is_partial() const { return kind >= sum && kind <= min; }
  [[nodiscard]] bool is_run() const { return kind == sharded || kind == halo; }
  auto operator<=>(const Placement&) const = default;
};

/// Where the run of `rank` starts, on an axis of `extent` elements. Runs are ceil(extent / world)
/// long, so the last ranks may get less or nothing: 6 over 4 ranks is 2, 2, 2, 0.
template <typename Extent>
Extent shard_start(const Extent& extent, int world, int rank) {
  using std::min;
  if (rank == 0 || rank == world) return rank == 0 ? Extent(0) : extent;
  return min(Extent((extent + (world - 1)) / world * rank), extent);
}

template <typename Extent>
Extent shard_extent(const Extent& extent, int world, int rank) {
  return shard_start(extent, world, rank + 1) - shard_start(extent, world, rank);
}

/// The start and the extent of the run that `rank` has under a sharded or a halo placement.
template <typename Extent>
std::pair<Extent, Extent> run_of(const Placement& placement, const Extent& extent, int world,
                                 int rank) {
  using std::min;
  if (placement.kind == Placement::sharded)
    return {shard_start(extent, world, rank), shard_extent(extent, world, rank)};
  const int64_t start = std::max<int64_t>(int64_t{placement.step} * rank - placement.before, 0);
  const Extent end = int64_t{placement.step} * (rank + 1) + placement.after;
  return {start, min(end, extent) - start};
}

}  // namespace fusewright::runtime
