#pragma once

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/schedules/cpu/winograd_transforms.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright::winograd {

/// A 3 x 3 convolution in tiles. The filters of each of its groups lie in panels, which have one
/// width on every instruction set.
struct Problem {
  Problem(Kernel& k, const Stage& sums, int64_t groups, int outputs)
      : k(k),
        sums(sums),
        transforms(outputs),
        grid{k.shape()[0], ceil_div(k.shape()[1], outputs), ceil_div(k.shape()[2], outputs)},
        groups(groups),
        channels(sums.reduction.value().extents()[2]),
        filters(k.shape()[3] / groups),
        panel_width((16 - filters).is_nonnegative() ? 16 : 32),
        panels(ceil_div(filters, panel_width)) {}

  /// A channel of a group, at a `pixel` of the padded image, which is [image, y, x].
  [[nodiscard]] Expr input(const Index& pixel, const Expr& group, const Expr& channel) const {
    return factors(joined(pixel, {group * filters}), {0, 0, channel}).first;
  }

  /// The weight of a filter of a group, at `depth`, which is [y, x, channel].
  [[nodiscard]] Expr tap(const Expr& group, const Expr& filter, const Index& depth) const {
    return factors({0, 0, 0, group * filters + filter}, depth).second;
  }

  Kernel& k;
  const Stage& sums;
  Transforms transforms;
  Shape grid;  ///< Of tiles: [image, y, x].
  Dim groups;
  Dim channels, filters;  ///< Of a group.
  int panel_width;
  Dim panels;  ///< Of a group.

 private:
  [[nodiscard]] std::pair<Expr, Expr> factors(const Index& at, const Index& depth) const {
    return Contraction{.column = 3, .rows = {0, 1, 2}, .windowed = true}.factors(sums, at, depth);
  }
};

}  // namespace fusewright::winograd
