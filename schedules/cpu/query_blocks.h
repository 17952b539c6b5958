// What the CPU's schedules of attention for many queries share. The queries lie in the lanes of the
// vectors, and keys and values are broadcast. So nothing is reduced across lanes, and only the
// queries and the results are transposed.
//
//   task (parallel): one matrix of the batch, one chunk of its blocks of queries
//     stage the keys and the values
//     block: stage its queries; attend; transpose the results; the epilogue
#pragma once

#include <map>
#include <string>
#include <utility>

#include <fusewright/schedules/kernel.h>

namespace fusewright {

class QueryBlocks {
 protected:
  /// The axes of a score tile. `position` is a key, or a column of the result.
  enum Axis : uint8_t { matrix, chunk, block, position, vector, lane };

  /// Block `number` of those that have `size` keys, and the loop that takes it.
  struct KeyBlock {
    Halide::LoopLevel level;
    Dim size;
    Expr number;
    Expr key;  ///< The one at hand, among all.
  };

  QueryBlocks(Kernel& k, const Stage& first, const Stage& second);

  [[nodiscard]] Expr first_query_at(const Index& i) const;
  /// The row of the scores that a lane holds. Spare lanes repeat the last.
  [[nodiscard]] Index row_at(const Index& i) const;
  [[nodiscard]] Shape tile_shape(const Dim& positions) const {
    return joined(outer_, {positions, vectors_, lanes_});
  }

  /// The queries as a score tile over the depth.
  [[nodiscard]] Tensor staged_queries() const;
  /// [matrix, key, depth]. Spare keys repeat the last.
  [[nodiscard]] Tensor staged_keys() const;
  /// [matrix, key, column].
  [[nodiscard]] Tensor staged_values() const;
  /// `value`, which is expanded and for the rows at `i`. Where it reads a matrix of queries by
  /// keys, such as a bias, each lane would load from another row, so it reads a transposed copy.
  /// That is made at compile time for a constant. Any other is copied for each block of keys.
  [[nodiscard]] Expr with_dense_operands(Expr value, const Index& i,
                                         const KeyBlock& keys_at_hand) const;
  /// The column of those for a position, where spare ones repeat the last.
  [[nodiscard]] Expr column_at(const Expr& position) const;

  /// `value`, which is the vector at `i` of a score tile over the columns, after prefetches of one
  /// line of each operand and result of the next matrix. There are as many such vectors as lines. A
  /// head's rows are short runs that the CPU does not see coming.
  [[nodiscard]] Expr fetching_next_matrix(const Index& i, Expr value) const;

  /// The height of the register tiles that cover so many positions: a lower one where that leaves
  /// fewer spare.
  [[nodiscard]] int height_for(const Dim& positions) const;
  /// Vectorizes a stage whose last two axes are those of a score tile, and computes it at `level`.
  void place(const Tensor& tile, const Halide::LoopLevel& level) const;
  /// The same, but several vectors at a time, for a stage that would wait on its own results. It
  /// rounds its positions up.
  void place_interleaved(const Tensor& tile, const Halide::LoopLevel& level) const;
  /// Writes the output, given the second product as a score tile over the columns.
  void store(const Body& attended);

  Kernel& k_;
  const Stage &first_, &second_;
  Shape matrices_;
  Dim queries_, keys_, depth_, columns_;
  int lanes_, vectors_, height_, column_height_;
  Shape outer_;  // the extents of the first three axes of a score tile
  Halide::LoopLevel task_, block_;

 private:
  mutable std::map<std::string, Tensor> transposed_;  // by buffer

  [[nodiscard]] Tensor staged(const std::string& name, const Dim& width, const Body& body) const;
};

/// The lhs and the rhs of one term of a product of attention.
std::pair<Expr, Expr> factors(const Stage& product, const Index& row, const Expr& column,
                              const Expr& depth);

}  // namespace fusewright
