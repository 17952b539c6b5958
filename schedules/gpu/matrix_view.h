// A contraction as a batch of matrix products: C[batch, m, n] = sum over k of A[batch, m, k]
// B[batch, n, k].
#pragma once

#include <fusewright/dsl/analysis/anchor.h>

namespace fusewright::gpu {

/// N is whatever runs along the output's memory. For a convolution with channels first that is the
/// positions, so A is then the weights.
struct MatrixView {
  MatrixView(const Shape& shape, const Contraction& form);

  [[nodiscard]] Dim count(const Axes& axes) const { return product(only(shape, axes)); }
  /// The coordinates of an element of the output.
  [[nodiscard]] Index element(const Expr& matrix, const Expr& m, const Expr& n) const;

  Shape shape;
  bool swapped;  ///< A is the contraction's rhs.
  Axes batch, rows, columns;
};

/// The K of a contraction.
Dim depth_of(const Stage& stage);

/// The lhs of `stage`, or else its rhs, for the element `at` and position `k` of the sum.
Expr operand_of(const Stage& stage, bool lhs, const Index& at, const Expr& k);
/// Whether that operand changes along memory with `axes`.
bool lies_along(const Stage& stage, bool lhs, const Axes& axes);

}  // namespace fusewright::gpu
