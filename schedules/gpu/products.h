// The contraction family on a GPU, as the other families use it.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/products.h>

namespace fusewright::gpu {

/// The rows or the columns of a product, within the tile that an index names.
struct Factor {
  std::function<Expr(const Index& tile, const Expr& line, const Expr& term)> value;
  /// How many there are from the tile's first on: at least 1.
  std::function<Expr(const Index& tile)> lines;
  bool along_lines = false;  ///< Neighbours in memory are in different lines, and not terms.
};

/// Whether the row factor of `stage`, or else its column factor, changes along memory with `axes`.
bool lies_along(const Stage& stage, bool row_factor, const Axes& axes);
/// That factor, for the element `at` and the `term`-th term.
Expr factor_of(const Stage& stage, bool row_factor, const Index& at, const Expr& term);

/// The sums of one block: 16 x 16 threads, each with `rows` x `columns` in its registers.
struct Tile {
  static constexpr int side = 16;

  int rows = 4, columns = 4;
  int terms = 16;  ///< That are staged at a time.
  /// The factors have this type, and go through the tile routine of device/tiles.h.
  std::optional<DType> halves;

  [[nodiscard]] int height() const { return side * rows; }
  [[nodiscard]] int width() const { return side * columns; }
  /// The most that its two slabs take, with their padding.
  [[nodiscard]] int shared_bytes(int element_bytes) const {
    return terms * ((height() + width()) * element_bytes + 2 * 16);
  }

  /// The sums over `length` terms for each of `tiles`, computed at `level`. Read them at
  /// `Sweep::sum`.
  [[nodiscard]] Tensor multiply(const Shape& tiles, DType dtype, const Dim& length,
                                const Factor& left, const Factor& right,
                                const Halide::LoopLevel& level) const;

  /// Loops over tiles, and over the sums of each by the threads that hold them.
  struct Sweep {
    Halide::RDom loops;
    Halide::RVar tile;
    Halide::RVar once;  ///< Inside the conditions on the tile: the level for its stages.
    Index sum;          ///< The thread, and the place among its sums.
    Expr row, column;   ///< Within the tile.
  };
  [[nodiscard]] Sweep sweep(const Expr& tiles) const;
  /// Schedules a definition over such loops, except for the one over tiles.
  void schedule(Halide::Stage stage, const Sweep& sweep) const;
};

/// The fewest of 1, 2, 4 … `most` lines for each thread that cover `extent`.
int lines_per_thread(const Dim& extent, int most);

/// Computes a tile of each product in turn, and then the epilogue of all.
void schedule_tiles(Kernel& k, const std::vector<const Stage*>& stages, const Contraction& form,
                    const ChooseRows& rows = {});

}  // namespace fusewright::gpu
