// Contractions by plain multiply-adds (SIMT), scheduled in Halide. They serve the types and the
// GPUs that have no matrix instruction, and are what the templates are tested against.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/grid.h>
#include <fusewright/schedules/gpu/matrix_view.h>

namespace fusewright::gpu {

/// One operand of a product, within the tile that an index names.
struct OperandLoader {
  std::function<Expr(const Index& tile, const Expr& mn, const Expr& k_index)> value;
  /// The number of rows or columns left in this tile.
  std::function<Expr(const Index& tile)> mn_extent;
  bool mn_major = false;  ///< Neighbours in memory differ in mn, and not in k.
};

/// The accumulators of one block: 16 x 16 threads, each with `rows` x `columns` in its registers.
struct Tile {
  static constexpr int side = 16;

  int rows = 4, columns = 4;
  int block_k = 16;  ///< The part of K that is staged at a time.

  [[nodiscard]] int height() const { return side * rows; }
  [[nodiscard]] int width() const { return side * columns; }
  /// The most that its two shared tiles take, with their padding.
  [[nodiscard]] int shared_bytes(int element_bytes) const {
    return block_k * ((height() + width()) * element_bytes + 2 * 16);
  }

  /// The accumulators over a K of `length` for each of `tiles`, computed at `level`. Read them at
  /// `Sweep::sum`.
  [[nodiscard]] Tensor multiply(const Shape& tiles, DType dtype, const Dim& length,
                                const OperandLoader& lhs, const OperandLoader& rhs,
                                const Halide::LoopLevel& level) const;

  /// Loops over tiles, and over the accumulators of each by the threads that hold them.
  struct Sweep {
    Halide::RDom loops;
    Halide::RVar tile;
    Halide::RVar once;  ///< Inside the conditions on the tile: the level for its stages.
    Index sum;          ///< The thread, and the place among its accumulators.
    Expr row, column;   ///< Within the tile.
  };
  [[nodiscard]] Sweep sweep(const Expr& tiles) const;
  /// Schedules a definition over such loops, except for the one over tiles.
  void schedule(Halide::Stage stage, const Sweep& sweep) const;
};

/// The fewest of 1, 2, 4 … `most` rows or columns for each thread that cover `extent`.
int per_thread_for(const Dim& extent, int most);

/// Computes a tile of each product in turn, and then the epilogue of all.
void schedule_simt_gemm(Kernel& k, const std::vector<const Stage*>& stages, const MatrixView& view,
                        const std::optional<GatheredRows>& rows);

/// A block takes 16 rows through a product, reductions along its rows, and a second product.
void schedule_simt_attention(Kernel& k, const Stage& first, const Stage& second);

}  // namespace fusewright::gpu
