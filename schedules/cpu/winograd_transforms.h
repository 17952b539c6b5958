// Winograd's F(m x m, 3 x 3) gets a tile of m x m outputs from (m + 2)^2 products for each channel,
// where the direct sum takes 9 m^2. It evaluates the filter and the input as polynomials at 0, at
// pairs of points ±p and at infinity, multiplies there, and interpolates.
#pragma once

#include <array>
#include <cmath>
#include <span>
#include <vector>

#include <fusewright/dsl/math.h>

namespace fusewright::winograd {

using Line = std::vector<Expr>;

/// The one-dimensional transforms. The points are 0, then p and -p for each p, then infinity.
class Transforms {
 public:
  // For m = 4 these points have about a third of the error that 1 and 2 have.
  explicit Transforms(int outputs)
      : outputs(outputs), pairs_(outputs == 4 ? std::vector{0.625, 1.5} : std::vector{1.0}) {}

  [[nodiscard]] Line of_input(const Line& x) const {
    Line y{times_roots(x, pairs_, 0)};
    for (const double p : pairs_) {
      const Expr even = times_roots(x, others(p), 2);
      const Expr odd = times_roots(x, others(p), 1);
      y = joined(y, {scaled_sum(p, odd, even), scaled_sum(-p, odd, even)});
    }
    return joined(y, {times_roots(x, pairs_, 1)});
  }

  [[nodiscard]] Line of_filter(const Line& taps) const {
    const auto at = [&](double p) {
      return (taps[0] + taps[1] * Expr(p) + taps[2] * Expr(p * p)) * Expr(1 / divisor(p));
    };
    Line y{at(0)};
    for (const double p : pairs_) y = joined(y, {at(p), at(-p)});
    return joined(y, {taps[2]});
  }

  /// The inverse of `of_filter`: a tap is the sum of two points, each times a factor.
  [[nodiscard]] std::array<std::pair<Expr, Expr>, 2> terms_of_tap(const Expr& tap) const {
    const double odd = divisor(pairs_[0]) / (2 * pairs_[0]);
    return {{{Halide::mux(tap, {0, 1, points - 1}),
              Halide::mux(tap, {Expr(divisor(0)), Expr(odd), Expr(1.0)})},
             {2, Halide::select(tap == 1, Expr(-odd), Expr(0.0))}}};
  }

  [[nodiscard]] Line of_products(const Line& x) const {
    Line y;
    for (int power = 0; power < outputs; ++power) {
      Expr total = power == 0 ? x.front() : power == outputs - 1 ? x.back() : Expr();
      for (size_t i = 0; i < pairs_.size(); ++i) {
        const Expr& plus = x[2 * i + 1];
        const Expr both = power % 2 == 0 ? plus + x[2 * i + 2] : plus - x[2 * i + 2];
        const double factor = std::pow(pairs_[i], power);
        total = total.defined() ? scaled_sum(factor, both, total) : both * number(both, factor);
      }
      y.push_back(total);
    }
    return y;
  }

  int outputs;
  int points = outputs + 2;

 private:
  static Expr scaled_sum(double factor, const Expr& x, const Expr& y) {
    return factor == 1 ? y + x : factor == -1 ? y - x : chained_mul_add(x, number(x, factor), y);
  }

  /// The coefficients of z^first times the product of z^2 - root^2, applied to `x`.
  static Expr times_roots(const Line& x, std::span<const double> roots, size_t first) {
    if (roots.empty()) return x[first];
    return scaled_sum(-roots[0] * roots[0], times_roots(x, roots.subspan(1), first),
                      times_roots(x, roots.subspan(1), first + 2));
  }

  [[nodiscard]] double divisor(double p) const {
    double product = p == 0 ? 1 : 2 * p * p;
    for (const double q : others(std::abs(p))) product *= p * p - q * q;
    return product;
  }

  [[nodiscard]] std::vector<double> others(double p) const {
    std::vector<double> rest = pairs_;
    std::erase(rest, p);
    return rest;
  }

  std::vector<double> pairs_;
};

}  // namespace fusewright::winograd
