// The f32 microkernel for an lhs with many zeros, such as a ReLU leaves.
//
//   for each row: make a mask of the elements that are not zero
//   for each row
//     for each k in its mask
//       sums[vector] += lhs[row, k] * rhs[k, vector]
//
// Rows share no loads of the rhs, so each multiply-add has one of its own. Only the L1 cache keeps
// up with that, and a K block of the tile's panels is small enough to stay there. A tile whose
// first row has too few zeros runs the usual register tile. Both add the same terms in the same
// order, so the choice changes no bit.
#pragma once

#include <fusewright/runtime/cpu/microkernels/microkernels.h>
#include <fusewright/runtime/cpu/microkernels/vectors.h>

// NOLINTBEGIN(*-avoid-c-arrays)
namespace fusewright::microkernels {
namespace {

template <int PanelCount>
class ZeroSkipping {
 public:
  explicit ZeroSkipping(const SparseTile& tile) : tile_(tile) {}

  [[gnu::always_inline]] void multiply() const {
    uint64_t mask = mask_of(0);
    if (tile_.rows == sparse_rows && __builtin_popcountll(mask) > break_even()) {
      // The columns are cut into register tiles of about equal width.
      constexpr int width = registers == 16 ? 2 : vectors > 4 ? (vectors + 1) / 2 : vectors;
      constexpr int rest = vectors % width;
      for (int first = 0; first < vectors - rest; first += width) dense<width>(first);
      if constexpr (rest > 0) dense<rest>(vectors - rest);
      return;
    }
    const char* panels[PanelCount];
#pragma GCC unroll 8
    for (int p = 0; p < PanelCount; ++p) {
      panels[p] = reinterpret_cast<const char*>(tile_.rhs + p * tile_.panel_stride);
      asm("" : "+r"(panels[p]));
    }
    for (int row = 0; row < tile_.rows; ++row) {
      const uint64_t next = row + 1 < tile_.rows ? mask_of(row + 1) : 0;
      sparse(row, mask, panels);
      mask = next;
    }
  }

 private:
  static constexpr int vectors = PanelCount * panel_columns / lanes;

  [[nodiscard]] uint64_t mask_of(int row) const {
    uint64_t mask = 0;
#pragma GCC unroll 16
    for (int k = 0; k < sparse_depth; k += lanes)
      mask |= uint64_t{nonzero_lanes(load<Floats>(tile_.lhs[row] + k))} << k;
    return (tile_.may_skip ? mask : ~uint64_t{0}) & ~uint64_t{0} << tile_.first_k;
  }

  /// The number of terms at which both loops take the same time.
  [[nodiscard]] int break_even() const {
    constexpr int bytes = PanelCount * sparse_depth * panel_columns * 4;
    const int percent = least(30 + 5 * vectors, bytes < tile_.l1_bytes ? 70 : 45);
    return (sparse_depth - tile_.first_k) * percent / 100;
  }

  [[nodiscard]] const float* panel_of(int vector) const {
    return tile_.rhs + vector * lanes / panel_columns * tile_.panel_stride;
  }

  /// Prefetches this K block of the same row of the next row tile, if rows lie at equal distances.
  void prefetch(int row) const {
    const float* next = tile_.lhs[row] + (tile_.lhs[1] - tile_.lhs[0]) * sparse_rows;
#pragma GCC unroll 4
    for (int k = 0; k < sparse_depth; k += panel_columns) __builtin_prefetch(next + k);
  }

  void prefetch_rhs(int64_t bytes) const {
    constexpr int into_second_cache = 2;
    __builtin_prefetch(reinterpret_cast<const char*>(tile_.rhs_ahead) + bytes, 0,
                       into_second_cache);
  }

  static int place(int row, int vector) {
    return row * max_sparse_panels(lanes) * panel_columns + vector * lanes;
  }

  [[nodiscard]] Floats initial(int row, int vector) const {
    return tile_.totals == nullptr ? Floats{} : load<Floats>(tile_.totals + place(row, vector));
  }

  /// A sum that has underflowed to -0 would keep its sign only where the zeros after it are
  /// skipped. So no sum keeps it.
  void finish(int row, int vector, Floats sum) const {
    store(tile_.out + place(row, vector), sum + 0.0F);
  }

  [[gnu::always_inline]] void sparse(int row, uint64_t mask, const char* const* panels) const {
    prefetch(row);
    Floats sums[vectors];
#pragma GCC unroll 16
    for (int v = 0; v < vectors; ++v) sums[v] = initial(row, v);
    const float* lhs = tile_.lhs[row];
    for (; mask != 0; mask &= mask - 1) {
      const int64_t k = __builtin_ctzll(mask);
      const Floats factor = broadcast(lhs[k]);
      int64_t line = k * panel_columns * 4;
      asm("" : "+r"(line));
      prefetch_rhs(line);
#pragma GCC unroll 16
      for (int v = 0; v < vectors; ++v) {
        sums[v] += factor * load<Floats>(panels[v * lanes / panel_columns] + line +
                                         v * lanes % panel_columns * 4);
      }
    }
#pragma GCC unroll 16
    for (int v = 0; v < vectors; ++v) finish(row, v, sums[v]);
  }

  template <int Count>
  [[gnu::always_inline]] void dense(int first) const {
    for (int row = first * sparse_rows / vectors; row < (first + Count) * sparse_rows / vectors;
         ++row) {
      prefetch(row);
    }
    Floats sums[sparse_rows][Count];
#pragma GCC unroll 32
    for (int i = 0; i < sparse_rows * Count; ++i)
      sums[i / Count][i % Count] = initial(i / Count, first + i % Count);
    const float* lhs[sparse_rows];
#pragma GCC unroll 8
    for (int row = 0; row < sparse_rows; ++row) lhs[row] = tile_.lhs[row];
    const float* start = panel_of(first) + first * lanes % panel_columns;
    for (int64_t k = tile_.first_k; k < sparse_depth; ++k) {
      prefetch_rhs(k * panel_columns * 4);
      Floats rhs[Count];
#pragma GCC unroll 4
      for (int v = 0; v < Count; ++v) {
        rhs[v] = load<Floats>(start + v * lanes / panel_columns * tile_.panel_stride +
                              v * lanes % panel_columns + k * panel_columns);
      }
#pragma GCC unroll 8
      for (int row = 0; row < sparse_rows; ++row) {
        const Floats factor = broadcast(lhs[row][k]);
#pragma GCC unroll 4
        for (int v = 0; v < Count; ++v) sums[row][v] += factor * rhs[v];
      }
    }
#pragma GCC unroll 32
    for (int i = 0; i < sparse_rows * Count; ++i)
      finish(i / Count, first + i % Count, sums[i / Count][i % Count]);
  }

  SparseTile tile_;
};

template <int PanelCount = max_sparse_panels(lanes)>
[[gnu::always_inline]] inline void gemm_skipping_zeros(const SparseTile& tile) {
  if (tile.panels == PanelCount) return ZeroSkipping<PanelCount>(tile).multiply();
  if constexpr (PanelCount > 1) gemm_skipping_zeros<PanelCount - 1>(tile);
}

}  // namespace
}  // namespace fusewright::microkernels
// NOLINTEND(*-avoid-c-arrays)
