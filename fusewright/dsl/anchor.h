// Finds the stage that a kernel's loops are built round, and the structure in it.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/trace.h>

namespace fusewright {

/// The one reduction or join under `results`, if they all have its shape and are an elementwise
/// function of it. Otherwise null.
const Stage* find_anchor(const Trace& trace, const std::vector<Tensor>& results);

/// A sum of products, seen as a batch of matrix products whose columns are the stage's last axis.
struct Contraction {
  Axes batch;  ///< The other axes that the column factor depends on.
  Axes rows;   ///< Those that it does not.
  bool row_factor_first = true;

  /// The row factor and the column factor of one term of `stage`, expanded.
  [[nodiscard]] std::pair<Expr, Expr> factors(const Stage& stage, const Index& at,
                                              const Index& reduced) const;
};

std::optional<Contraction> as_contraction(const Stage& stage);

/// `ir::expand`, which also replaces each reduction by one term of it.
Expr expand_reductions(const Trace& trace, const Expr& value);

/// The axes below `rank` whose variables occur in an expanded value.
Axes axes_in(const Expr& value, int rank);

/// Whether reading a tensor of `shape` at `index` is reading it in place.
bool is_identity(const Index& index, const Shape& shape);

}  // namespace fusewright
