#include <fusewright/schedules/cpu/winograd/transforms.h>

#include <cmath>
#include <span>

namespace fusewright::winograd {
namespace {

/// With 6 points, these have about a third of the error that 1 and 2 have.
std::vector<double> pairs_for(int points) {
  if (points == 4) return {1};
  return points == 6 ? std::vector{0.625, 1.5} : std::vector{1.0, 0.5, 2.0};
}

Expr scaled_sum(double factor, const Expr& x, const Expr& y) {
  return factor == 1 ? y + x : factor == -1 ? y - x : chained_mul_add(x, number(x, factor), y);
}

/// The coefficients of z^first times the product of z^2 - root^2, applied to `x`.
Expr times_roots(const Line& x, std::span<const double> roots, size_t first) {
  if (roots.empty()) return x[first];
  return scaled_sum(-roots[0] * roots[0], times_roots(x, roots.subspan(1), first),
                    times_roots(x, roots.subspan(1), first + 2));
}

}  // namespace

Transforms::Transforms(int points, int taps)
    : points(points), taps(taps), outputs(points - taps + 1), pairs_(pairs_for(points)) {}

Line Transforms::of_input(const Line& x) const {
  if (points == 1) return x;
  Line y{times_roots(x, pairs_, 0)};
  for (const double p : pairs_) {
    std::vector<double> others = pairs_;
    std::erase(others, p);
    const Expr even = times_roots(x, others, 2);
    const Expr odd = times_roots(x, others, 1);
    y = joined(y, {scaled_sum(p, odd, even), scaled_sum(-p, odd, even)});
  }
  return joined(y, {times_roots(x, pairs_, 1)});
}

Line Transforms::of_filter(const Line& filter) const {
  Line y;
  for (int point = 0; point < points - 1; ++point) {
    Expr value = filter[0];
    for (int power = 1; power < taps; ++power)
      value += filter[power] * Expr(std::pow(place(point), power));
    y.push_back(value * Expr(1 / divisor(point)));
  }
  return joined(y, {filter.back()});
}

Line Transforms::of_products(const Line& x) const {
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

double Transforms::place(int point) const {
  return point == 0 ? 0 : pairs_[(point - 1) / 2] * (point % 2 == 1 ? 1 : -1);
}

double Transforms::divisor(int point) const {
  double product = 1;
  for (int other = 0; other < points - 1; ++other) {
    if (other != point) product *= place(point) - place(other);
  }
  return product;
}

Tensor transformed(const std::string& name, const Tensor& source, int axis, const Dim& count,
                   const Transforms& transforms, Line (Transforms::*transform)(const Line&) const) {
  return compute(name, with(source.shape(), axis, count), [&](const Index& i) {
    Line line;
    for (int j = 0; j < source.extent(axis).value(); ++j) line.push_back(source(with(i, axis, j)));
    return Halide::mux(i[axis], (transforms.*transform)(line));
  });
}

}  // namespace fusewright::winograd
