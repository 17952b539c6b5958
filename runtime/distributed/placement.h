#pragma once

#include <algorithm>
#include <compare>
#include <cstdint>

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
  };
  Kind kind = replicated;
  int32_t index = 0;

  [[nodiscard]] bool is_partial() const { return kind >= sum && kind <= min; }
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

}  // namespace fusewright::runtime
