// Cuts a microkernel's tile into the register tiles of the including file's instruction set.
#pragma once

#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/runtime/cpu/microkernels/vectors.h>

namespace fusewright::microkernels {
namespace {

inline constexpr int word_row_bytes = panel_columns * 4;

template <int N>
struct Count {
  static constexpr int value = N;
};

/// Calls `use(first, Count<size>)` for pieces that cover `count`: of `Size`, and then of powers of
/// two.
template <int Size, typename Use>
void for_each_piece(int count, const Use& use, int first = 0) {
  for (; first + Size <= count; first += Size) use(first, Count<Size>{});
  if constexpr (Size > 1) for_each_piece<(Size > 4 ? 4 : Size / 2)>(count, use, first);
}

/// The panels that one register tile reads. While it does, it fetches its share of those that the
/// next call will read.
class Panels {
 public:
  explicit Panels(const Tile& tile)
      : stride_(int64_t{tile.words} * word_row_bytes),
        start_(tile.rhs),
        rows_(tile.rows),
        row_share_(whole_share / tile.rows) {}

  /// For the register tile that starts at that row and that vector.
  [[nodiscard]] Panels from(int row, int height, int vector) const {
    // Panels that are read only once, and are too deep to wait in the cache, are simply streamed.
    constexpr int64_t deepest = 16 << 10;
    constexpr int64_t stream_distance = 2 << 10;
    const bool is_stream = height == rows_ && stride_ > deepest;
    Panels own = *this;
    own.start_ += offset(vector);
    own.pace_ = (word_row_bytes * height * row_share_ + whole_share - 1) / whole_share;
    own.ahead_ = own.start_ + (is_stream ? stream_distance : tile_panels * stride_) +
                 stride_ * row * row_share_ / whole_share;
    return own;
  }

  [[nodiscard]] Words word(int64_t k, int vector) const {
    return load<Words>(start_ + offset(vector) + k * word_row_bytes);
  }

  void prefetch(int64_t k, int vector) const {
    constexpr int into_second_cache = 2;
    if (vector * lanes % panel_columns == 0)
      __builtin_prefetch(ahead_ + offset(vector) + k * pace_, 0, into_second_cache);
  }

 private:
  [[nodiscard]] int64_t offset(uint32_t vector) const {
    return vector * lanes / panel_columns * stride_ + vector * lanes % panel_columns * 4;
  }

  static constexpr uint32_t whole_share = 1 << 16;
  int64_t stride_;
  const char* start_;
  int rows_;
  uint64_t row_share_;
  uint64_t pace_ = 0;
  const char* ahead_ = nullptr;
};

/// The address of one vector of the output.
inline void* out_at(const Tile& tile, int row, int vector) {
  return static_cast<int32_t*>(tile.out) + row * tile_columns + vector * lanes;
}

}  // namespace
}  // namespace fusewright::microkernels
