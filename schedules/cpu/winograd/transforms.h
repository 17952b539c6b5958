// Winograd's F(m, r) gets m outputs of a filter of r taps from m + r - 1 products, where the direct
// sum takes m r. It evaluates the filter and the input as polynomials at 0, at pairs of points ±p
// and at infinity, multiplies there, and interpolates.
#pragma once

#include <vector>

#include <fusewright/dsl/math.h>
#include <fusewright/dsl/tensor.h>

namespace fusewright::winograd {

using Line = std::vector<Expr>;

/// The transforms along one axis. The points are 0, then p and -p for each p, then infinity.
class Transforms {
 public:
  /// F(1, 1), which changes nothing.
  Transforms() = default;
  /// There are 4, 6 or 8 `points`, and from 2 to one less than that many `taps`.
  Transforms(int points, int taps);

  [[nodiscard]] Line of_input(const Line& x) const;
  /// It works in f64.
  [[nodiscard]] Line of_filter(const Line& filter) const;
  [[nodiscard]] Line of_products(const Line& x) const;

  int points = 1;
  int taps = 1;
  int outputs = 1;

 private:
  /// The place of a finite point.
  [[nodiscard]] double place(int point) const;
  /// The product of its distances to the other finite points.
  [[nodiscard]] double divisor(int point) const;

  std::vector<double> pairs_;
};

/// `source` transformed along `axis`, which gets `count` elements. Its loop should be unrolled.
Tensor transformed(const std::string& name, const Tensor& source, int axis, const Dim& count,
                   const Transforms& transforms, Line (Transforms::*transform)(const Line&) const);

}  // namespace fusewright::winograd
