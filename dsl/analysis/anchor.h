// Finds the stage that a kernel's loops are built round, and the structure in it.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// The reductions and joins under `results`, if they all have one shape, none reads another, and
/// the results are an elementwise function of them. Otherwise none.
std::vector<const Stage*> find_anchors(const Trace& trace, const std::vector<Tensor>& results);

/// The tensor that the reduction `stage` reads through a sliding window: at the sum of a position
/// in the stage and one in the reduction. Null if there is none.
const Stage* find_windowed(const Stage& stage);

/// A sum of products, seen as a batch of matrix products.
struct Contraction {
  /// The axis of the stage that is the columns. It is the last, unless a window slides along that:
  /// a convolution's columns are its filters.
  int column = 0;
  Axes batch;  ///< The other axes that the rhs depends on.
  Axes rows;   ///< Those that it does not.
  bool lhs_first = true;
  bool windowed = false;  ///< The lhs is read through a window.

  /// The lhs and the rhs of one term of `stage`, expanded.
  [[nodiscard]] std::pair<Expr, Expr> factors(const Stage& stage, const Index& at,
                                              const Index& reduced) const;
  /// The index in `shape` of an element, where the batch and the rows are each counted together.
  [[nodiscard]] Index element(const Shape& shape, const Expr& matrix, const Expr& row,
                              const Expr& in_row) const;
};

std::optional<Contraction> as_contraction(const Stage& stage);

/// The batch, rows and columns that suit all of `stages`, if they are products and there are such.
std::optional<Contraction> common_form(const std::vector<const Stage*>& stages);
/// Whether they are one product, or a few with the same lhs, which every schedule computes
/// together.
bool are_sibling_products(const std::vector<const Stage*>& stages);

/// A coordinate that comes from data, and chooses one of `count` matrices: an expert, say.
struct Selector {
  Expr coordinate;
  Dim count;
};
/// The one through which alone an expanded factor depends on `axes`, and that depends on nothing
/// else.
std::optional<Selector> find_selector(const Expr& factor, const Axes& axes, int rank);

/// `ir::expand`, which also replaces each reduction by one term of it.
Expr expand_reductions(const Trace& trace, const Expr& value);

/// The axes below `rank` whose variables occur in an expanded value.
Axes axes_in(const Expr& value, int rank);

/// Whether reading a tensor of `shape` at `index` is reading it in place.
bool is_identity(const Index& index, const Shape& shape);

}  // namespace fusewright
