// How the operands reach a CPU's GEMM main loop: packed, staged or read in place, and prefetched.
#pragma once

#include <fusewright/schedules/cpu/gemm/tiling.h>

namespace fusewright::gemm {

class Operands : protected Tiling {
 protected:
  using Tiling::Tiling;

  /// The rhs as [matrix, K block, panel, depth…, lane]. Spare lanes repeat the last column.
  [[nodiscard]] Tensor pack(const Product& product) const;
  /// Those of `all` that an item packs for itself, as [item, K block, panel, depth…, lane].
  [[nodiscard]] Tensor panels_of_item(const Tensor& all) const;
  /// Where an index into those points among all.
  [[nodiscard]] Index among_all_panels(const Index& i) const;
  /// Where a tile finds the rhs of the sum `at`: among all panels if they are prepacked, and
  /// otherwise among those of its item.
  [[nodiscard]] Index in_panels(const Product& product, const Index& at, const Index& depth) const;
  void place_panels(const Product& product, const Tensor& panels,
                    const Halide::LoopLevel& level) const;

  /// Whether an item leaves the packing to its first row tile, if that has all its rows. Its main
  /// loop then stores each vector that it loads from the rhs, which hides the copy behind the
  /// products.
  [[nodiscard]] bool packs_in_first_tile(const Product& product) const;
  [[nodiscard]] Expr is_packing_tile(const Levels& levels, const Index& at) const;
  /// `value`, after a hint that a panel's rhs will soon be read some steps past `i`, which is an
  /// index among all panels. The runs in it are too short for the CPU to see the next coming.
  [[nodiscard]] Expr fetching_rhs(const Product& product, const Index& i, const Expr& value) const;

  /// The lhs, over the loops down to `row` and then the depth. Spare rows repeat the last.
  [[nodiscard]] Tensor staged_lhs(const Product& product, const Levels& levels) const;
  /// The lhs of a line. What its windows cover of the image is staged at `level`, with the padding
  /// and any prologue, and the rows of every tile lie at the same distances in that.
  [[nodiscard]] Tensor windowed_lhs(const Product& product, const Halide::LoopLevel& level) const;
  /// Staging one tile of rows fetches the next.
  void place_lhs(const Tensor& lhs, const Halide::LoopLevel& level) const;
  /// The length of the runs in memory that each row of the lhs is made of, as it is of the heads of
  /// attention. The main loop then has an inner loop for each run.
  [[nodiscard]] std::optional<int> run_of_lhs(const Product& product) const;
  /// Whether the rows are plain loads, at a fixed stride along the depth or in such runs.
  [[nodiscard]] bool is_in_place(const Product& product, const Tensor& lhs) const;

  /// The start of what `fetching_ahead` fetches for a matrix, if there is any such thing.
  [[nodiscard]] std::optional<ir::Read> weights_to_fetch(const Product& product,
                                                         const Tensor& panels,
                                                         const Expr& matrix = 0) const;
  /// While the tiles of a block take their panels from the cache, they fetch from memory, at an
  /// even pace, the next group of packed weights or else the next matrix. After the last weights
  /// come those of the next kernel.
  [[nodiscard]] Expr fetching_ahead(const Product& product, const Tensor& panels, const Index& at,
                                    const Index& depth, const Expr& value) const;
  /// What the tile's epilogue will touch is fetched while its main loop runs, and so is the part of
  /// an image that the next line adds to the windows.
  [[nodiscard]] Expr fetching_for_epilogue(const Product& product, const Levels& levels,
                                           const Index& i, const Expr& value) const;
  /// Shallow rows that are read in place are used up faster than the CPU sees the next ones coming.
  [[nodiscard]] Expr fetching_next_rows(const Product& product, const Tensor& lhs, const Index& i,
                                        Expr value) const;
  /// A thin product reads each weight once, so each panel is a stream from memory.
  [[nodiscard]] Expr streaming(const Product& product, const Index& at, const Expr& which_panel,
                               const Expr& depth, const Expr& value) const;
};

}  // namespace fusewright::gemm
