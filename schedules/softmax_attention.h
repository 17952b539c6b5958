// Attention in the form that an online softmax can compute:
//
//   result[…, m, n] = sum over key of softmax(logit)[…, m, key] V[…, key, n]
//   logit[…, m, key] = masked ? -inf : score(sum over d of Q[…, m, d] K[…, key, d])
//
// Whatever lies between the first product and the softmax is in `masked` and `score`, as in
// FlexAttention.
#pragma once

#include <cmath>
#include <optional>

#include <fusewright/schedules/kernel.h>
#include <fusewright/schedules/score.h>

namespace fusewright {

class SoftmaxAttention {
 public:
  /// If the two products have that form. Otherwise the kernel gets a note that says why not.
  static std::optional<SoftmaxAttention> match(Kernel& k, const Stage& first, const Stage& second);

  /// The variable for Q K.
  static Expr product_value();
  /// The logit at an index of the first product, which is taken to be `product`. The `limit` is
  /// that of `split_logit`.
  [[nodiscard]] Logit logit(const Index& at, const Expr& product = product_value(),
                            double limit = -INFINITY) const;
  /// The expanded logit of the attention sink of a row, if there is one.
  [[nodiscard]] std::optional<Expr> sink(const Index& row) const;
  /// Whether a row whose weights sum to `total` gives zeros.
  [[nodiscard]] Expr is_empty(const Expr& total) const;

 private:
  SoftmaxAttention(const Stage& first, const SoftmaxOf& softmax, WeightUse use)
      : first_(&first), softmax_(&softmax), use_(use) {}

  const Stage* first_;
  const SoftmaxOf* softmax_;
  WeightUse use_;
};

/// How many neighbours along the last axis of the batch read the same rhs of `product`, as the
/// query heads of a group do.
int count_shared_heads(const Stage& product);

}  // namespace fusewright
