// How a CPU's GEMM is cut into tasks, blocks and register tiles, and where an index over those
// loops points. The loop nest is drawn in main_loop.cpp.
#pragma once

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/cpu/loop_nest.h>
#include <fusewright/schedules/packed_operand.h>
#include <fusewright/schedules/products.h>

namespace fusewright::gemm {

/// Products that share their loops and an epilogue.
struct Problem {
  std::vector<const Stage*> stages;
  Contraction form;
  std::optional<RowBlocks> rows;  ///< Those to compute, if not all.
  int64_t groups = 1;             ///< Of the columns. Each has an lhs of its own.
  const Stage* image = nullptr;   ///< With one, a block is one line of a convolution over it.
};

/// The loops, outermost first.
enum Loop : uint8_t {
  item,
  k_block,
  block_in_chunk,
  row_tile,
  tile_in_group,
  row,
  panel,
  lane,
  loop_count
};

/// What the loop over items counts. As separate loops Halide would have to fuse them, and would
/// then lose their bounds. With packed weights the blocks of a chunk are parts, each an item of its
/// own.
enum ItemAxis : uint8_t { matrix, chunk, group, part };

/// Whether the columns lie along the depth in memory, as those of a transposed matrix do.
bool is_transposed(const Stage& stage, const Contraction& form);

/// That of one of the products which share the loops of `common`, whose factors may come in another
/// order. Its rhs is the one that has the columns.
Contraction own_form(const Stage& stage, Contraction common);

/// One of the products in the loop nest.
struct Product {
  Product(Kernel& k, const Stage* stage, const Contraction& common, int64_t groups = 1);

  /// Which of the constant matrices is the rhs of a matrix of the batch.
  [[nodiscard]] Expr choose(const Expr& matrix) const {
    return choices ? ir::expand(ir::substitute(selector, axis_vars(1), {matrix})) : matrix;
  }

  /// The name of the kernel's argument that its rhs reads, if it does nothing more.
  [[nodiscard]] std::optional<std::string> rhs_argument() const;

  const Stage* stage;
  Contraction form;
  Shape depth;
  bool is_constant = false;  ///< Of its rhs, or of the choices for it.
  std::optional<PackedOperand> narrow;
  std::optional<Tensor> choices;
  Expr selector;

 private:
  void find_choices(const Kernel& k, const Tensor& rhs);
};

/// Where the stages of a tile are computed. The loops are defined afterwards.
struct Levels {
  void set(const Halide::Func& func, const LoopNest& nest, const Halide::VarOrRVar& packing) {
    pack.set({func, packing});
    rows.set({func, nest[row_tile]});
    tile.set({func, nest[tile_in_group]});
  }

  Halide::LoopLevel pack, rows, tile;
  mutable std::map<std::string, Tensor> scalars;  ///< Those that each row tile computes once.
  mutable std::optional<Tensor> listed_rows;
};

class Tiling {
 protected:
  Tiling(Kernel& k, const Problem& problem);

  static Expr any_column() { return ir::placeholder(DType::i32, "first_column"); }
  /// Whether a tile reads its panels straight from the weights.
  [[nodiscard]] bool is_prepacked(const Product& product) const {
    return product.is_constant && (!product.narrow || is_thin_);
  }
  [[nodiscard]] bool has_long_epilogue() const;
  /// Whether even tiles may give up two rows. In a loop, the few rows of a batch are all there are.
  [[nodiscard]] bool has_every_height() const { return k_.expects_repeats(); }
  /// Between basic blocks LLVM keeps a vector in scalar registers, unless its width is a power of
  /// two. So outside the main loop, a panel is taken in vectors of so many lanes.
  [[nodiscard]] int vector_lanes() const { return lanes_ & -lanes_; }

  // Where an index over the loops points.
  [[nodiscard]] Expr matrix_at(const Index& i) const { return place(i)[matrix]; }
  [[nodiscard]] Expr group_at(const Index& i) const { return place(i)[group]; }
  [[nodiscard]] Expr block_at(const Index& i) const { return place(i)[chunk]; }
  /// The rows of the block from the tile's first on, or with even tiles only its own.
  [[nodiscard]] Expr rows_left(const Levels& levels, const Index& at) const;
  /// The same, less the rows at the end of the tile that the epilogue discards. It is a stage,
  /// because Halide is slow to simplify so long a condition round each of a tile's loops.
  [[nodiscard]] Expr rows_needed(const Levels& levels) const;
  /// The row of the tile that stands for that at `i`. Spare rows repeat the last.
  [[nodiscard]] Expr row_in_use(const Levels& levels, const Index& i) const;
  [[nodiscard]] Expr has_rows(const Index& i) const;
  [[nodiscard]] Expr first_panel_at(const Index& i) const {
    return (group_at(i) * loops_[tile_in_group] + i[tile_in_group]) * width_;
  }
  [[nodiscard]] Index element(const Expr& which, const Expr& line, const Expr& column) const;
  /// The same, for row `j` of the block at `i`. Along a line there is no division to find it.
  [[nodiscard]] Index element_in_block(const Index& i, const Expr& j, const Expr& column) const;
  /// The same, for row `j` of the tile, which is the row at `i` or its `row_in_use`.
  [[nodiscard]] Index element_in_tile(const Levels& levels, const Index& i, const Expr& j,
                                      const Expr& column) const;

  /// `value` at `at`, as a stage that each row tile computes once. Halide would be slow to simplify
  /// and solve an expression that takes an item apart, in each of the places that use it.
  [[nodiscard]] Expr once_in_tile(const Levels& levels, const std::string& name, const Index& at,
                                  const Body& value) const;

  /// The K blocks are equal, and a whole number of unrolled steps. The last also takes what is
  /// left.
  [[nodiscard]] Shape block_k(const Product& product) const;
  [[nodiscard]] Dim left_over(const Product& product) const;
  [[nodiscard]] Shape staged_depth(const Product& product) const;
  [[nodiscard]] Index in_k_block(const Product& product, const Expr& which, Index depth) const;
  [[nodiscard]] std::pair<Expr, Expr> factors(const Product& product, const Index& at,
                                              const Expr& which_k_block, const Index& depth) const;

  Kernel& k_;
  std::vector<Product> products_;
  TensorType type_;
  Contraction form_;
  int64_t groups_;
  const Stage* image_;
  Dim matrices_, rows_, columns_;
  int stored_lanes_;  // of a panel of the weights
  int lanes_;         // that a tile takes of one
  Dim panel_count_;
  bool has_listed_rows_;
  bool skips_zeros_ = false;
  bool is_thin_ = false;
  bool takes_panels_in_turn_ = false;  // The registers hold one panel of the tile at a time.
  bool evens_tiles_ = false;  // The last tiles of a block each give up a row, so none is very low.
  int height_ = 1;            // of a tile, in rows
  int width_ = 1;             // of a tile, in panels
  Dim k_blocks_ = 1;
  RowBlocks blocks_{};
  Dim block_rows_;
  bool shares_rows_ = false;     // The blocks depend on the number of threads.
  bool splits_columns_ = false;  // Threads start on a share of the groups, and not of the chunks.
  Shape items_;                  // the extents of each `ItemAxis`
  Expr discards_;                // of a row of the tile that starts at `any_column`
  Shape loops_;                  // the extents of each `Loop`

 private:
  [[nodiscard]] int panel_lanes() const;
  [[nodiscard]] int useful_lanes() const;
  [[nodiscard]] bool has_plain_weights() const;
  [[nodiscard]] bool should_skip_zeros() const;
  [[nodiscard]] bool should_even_tiles() const;
  void choose_tile();
  [[nodiscard]] int cached_row_tiles() const;
  [[nodiscard]] const Dim& line_length() const { return type_.shape[form_.rows.back()]; }
  void offer_row_tiles();
  void cut_rows(const Dim& size);
  Shape share_rows(const Dim& groups);
  /// The matrix, the block and the group.
  [[nodiscard]] Index place(const Index& i) const;
  int group_panels(bool prepacked);
  [[nodiscard]] bool has_plain_lhs(const Product& product) const;
  [[nodiscard]] Dim group_tiles_for_threads(const Dim& tiles, const Dim& blocks) const;
  void choose_k_blocks();
  void choose_loops(const std::optional<RowBlocks>& rows);
  /// That of the even tiles which have given up a row.
  [[nodiscard]] Expr low_height_at(const Index& i) const;
  [[nodiscard]] Expr full_tiles_at(const Index& i) const;
  /// Which row of its block is the first of the tile.
  [[nodiscard]] Expr first_row_at(const Index& i) const;
  [[nodiscard]] Expr rows_left_at(const Index& i) const;
  /// The row of the matrix for `row_in_use`. Each row tile copies those out of their list, so that
  /// LLVM can find their addresses once for all of its column tiles.
  [[nodiscard]] Expr listed_row(const Levels& levels, const Index& at) const;
};

}  // namespace fusewright::gemm
