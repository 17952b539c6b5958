// The sizes of a product whose rhs is streamed, which its schedule and its callers must agree on.
#pragma once

#include <algorithm>

namespace fusewright {

inline constexpr int max_streamed_rows = 64;

/// Not negative if so few rows meet so large a rhs that packing it would cost about as much as the
/// products. In a deeper product, the running sums would drift. `Size` is an integer or a `Dim`.
template <typename Size>
Size streaming_slack(const Size& rows, const Size& columns, const Size& depth) {
  using std::min;
  constexpr int side = 256;
  constexpr int least_squares = 8;  // of that side: more than fit in an L2 cache
  constexpr int max_depth = 1 << 18;
  return min(min(max_streamed_rows - rows, max_depth - depth),
             columns / side * (depth / side) - least_squares);
}

}  // namespace fusewright
