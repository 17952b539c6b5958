// The sizes of a product whose rhs is streamed, which its schedule and its callers must agree on.
#pragma once

#include <array>

namespace fusewright {

inline constexpr int max_streamed_rows = 64;

/// None is negative if so few rows meet so large a rhs that packing it would cost about as much as
/// the products. In a deeper product, the running sums would drift. `Size` is an integer or a
/// `Dim`.
template <typename Size>
std::array<Size, 3> streaming_slacks(const Size& rows, const Size& columns, const Size& depth) {
  constexpr int side = 256;
  constexpr int least_squares = 8;  // of that side: more than fit in an L2 cache
  constexpr int max_depth = 3 << 15;
  return {max_streamed_rows - rows, max_depth - depth,
          columns / side * (depth / side) - least_squares};
}

}  // namespace fusewright
