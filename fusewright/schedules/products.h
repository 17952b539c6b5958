// The contraction family, as the other families use it.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/anchor.h>
#include <fusewright/schedules/families.h>

namespace fusewright {

/// The batch, rows and columns that suit all of `stages`, if they are products and there are such.
std::optional<Contraction> common_form(const std::vector<const Stage*>& stages);

struct ProductOptions {
  std::optional<RowBlocks> rows;
  /// The row factor is costly: compute each tile of it just once, for all the columns.
  bool rows_once = false;
};

/// Places in the loop nest, for what the row factor is made from.
struct ProductLoops {
  Halide::LoopLevel task;      ///< It lies in one matrix of the batch.
  Halide::LoopLevel row_tile;  ///< It starts at a multiple of `height`.
  Halide::LoopLevel row;       ///< Only with `rows_once`.
  int height = 1;
};

/// Computes a tile of each product in turn, and then the epilogue of all.
ProductLoops schedule_products(Kernel& k, const std::vector<const Stage*>& stages,
                               const Contraction& form, const ProductOptions& options = {});

}  // namespace fusewright
