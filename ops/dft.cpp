// X[k] = sum over j of x[j] w^(j k), where w = exp(-2 pi i / n).
//
// A constant n is factored as Cooley and Tukey do, with radices so large that each stage is a
// matmul with a small DFT matrix. A large prime, or an n that is known only at run time, becomes a
// convolution by Bluestein's algorithm.
//
// In this file a batch of complex vectors is [rows, 2, n], and one of real vectors is [rows, 1, n].
#include <bit>
#include <cmath>
#include <numbers>

#include <fusewright/dsl/control.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

constexpr int64_t max_radix = 128;

/// The real or the imaginary part of w^power. It is exact at each quarter of a turn.
double root_of_unity(int64_t power, int64_t n, bool imaginary) {
  power %= n;
  const double angle = -2 * std::numbers::pi * static_cast<double>(power) / static_cast<double>(n);
  const double part = imaginary ? std::sin(angle) : std::cos(angle);
  return 4 * power % n == 0 ? std::round(part) : part;
}

Value as_complex(Value x) {
  return x.shape()[1] == 2 ? x : pad(x, {.after = {0, 1, 0}}, scalar_like(x, 0));
}

/// The parts lie along the last axis but one.
Value conjugate(Value x) { return x * x.graph().constant(Array({x.dtype(), {2, 1}}, {1, -1})); }

Value complex_product(Value a, Value b) {
  return a * slice(b, -2, 0, 1) + flip(conjugate(a), -2) * slice(b, -2, 1, 1);
}

Value by_dft_matrix(Value x, int64_t n) {
  const int64_t parts = x.shape()[1].value();
  Array matrix({x.dtype(), {parts * n, 2 * n}});
  for (int64_t row = 0; row < parts * n; ++row) {
    for (int64_t column = 0; column < 2 * n; ++column) {
      const double part = root_of_unity(row % n * (column % n), n, row / n != column / n);
      matrix.set_number(row * 2 * n + column, row / n > column / n ? -part : part);
    }
  }
  const Dim rows = x.shape()[0];
  return reshape(matmul(reshape(x, {rows, parts * n}), x.graph().constant(matrix)), {rows, 2, n});
}

Value transform(Value x);

/// With j = j1 n2 + j2 and k = k1 + n1 k2: transforms over j1, twiddles, and transforms over j2.
Value cooley_tukey(Value x, int64_t n1, int64_t n2) {
  const Dim rows = x.shape()[0];
  const Dim parts = x.shape()[1];
  const Value columns = moveaxis(reshape(x, {rows, parts, n1, n2}), 3, 1);
  const Value first = transform(reshape(columns, {rows * n2, parts, n1}));
  Array twiddles({x.dtype(), {n2, 2, n1}});
  for (int64_t i = 0; i < twiddles.size(); ++i)
    twiddles.set_number(i, root_of_unity(i / (2 * n1) * (i % n1), n1 * n2, i / n1 % 2 == 1));
  const Value turned =
      complex_product(reshape(first, {rows, n2, 2, n1}), x.graph().constant(twiddles));
  const Value second = transform(reshape(transpose(turned, {0, 3, 2, 1}), {rows * n1, 2, n2}));
  return reshape(moveaxis(reshape(second, {rows, n1, 2, n2}), 1, 3), {rows, 2, n1 * n2});
}

/// exp(-pi i numerators / denominator), as [2, n].
Value phases(Value numerators, Value denominator, DType dtype) {
  const Value angle = expand_dims(cast(numerators, DType::f64), 0) * -std::numbers::pi /
                      cast(denominator, DType::f64);
  return cast(concat({cos(angle), sin(angle)}, 0), dtype);
}

/// Stockham's FFT, for a length of 2^levels. Each level merges pairs of transforms of 2^level
/// points.
Value stockham(Value x, const Dim& levels) {
  Graph& graph = x.graph();
  const Value half = scalar(graph, x.shape()[2] / 2);
  const Value roots = phases(arange(graph, x.shape()[2]), half, x.dtype());
  const auto butterflies = [&](const Dim& level, const Values& state) {
    const Value k = arange(graph, x.shape()[2]);
    const Value span = left_shift(scalar(graph, 1), scalar(graph, level));
    const Value in_pair = bitwise_and(k, 2 * span - 1);
    const Value even = (k - in_pair) / 2 + bitwise_and(k, span - 1);
    const Value twiddles = gather(roots, in_pair * (half / span), 1, BadIds::clamp);
    return LoopValues{{gather(state[0], even, 2, BadIds::clamp) +
                       complex_product(gather(state[0], even + half, 2, BadIds::clamp), twiddles)}};
  };
  return loop(graph, {levels}, {x}, butterflies).state[0];
}

/// With the chirp c[j] = w^(j² / 2), X is c times the convolution of x c with the conjugate of c.
/// That is done by `fft`, at a length m of at least 2 n - 1.
Value bluestein(Value x, const Dim& m, const std::function<Value(Value)>& fft) {
  Graph& graph = x.graph();
  const Dim n = x.shape()[2];
  const auto chirp = [&](Value j) {
    return phases(remainder(j * j, scalar(graph, 2 * n)), scalar(graph, max(n, 1)), x.dtype());
  };
  const Value own = chirp(arange(graph, n));
  const Value j = arange(graph, m);
  const Value filter = expand_dims(conjugate(chirp(minimum(j, scalar(graph, m) - j))), 0);
  const Value padded =
      pad(complex_product(as_complex(x), own), {.after = {0, 0, m - n}}, scalar_like(x, 0));
  const Value spectrum = complex_product(fft(padded), fft(filter));
  const Value convolved = conjugate(fft(conjugate(spectrum))) / scalar(graph, m, x.dtype());
  return complex_product(slice(convolved, 2, 0, n), own);
}

Value transform(Value x) {
  Graph& graph = x.graph();
  if (!x.shape()[2].is_constant()) {
    const Value powers = left_shift(scalar(graph, 1), arange(graph, 31));
    const Value is_short = less(powers, scalar(graph, max(2 * x.shape()[2] - 1, 2)));
    const Value levels = sum(cast(is_short, DType::i64));
    const Dim trips = measure_extent(levels);
    return bluestein(x, measure_extent(left_shift(scalar(graph, 1), levels)),
                     [&](Value y) { return stockham(y, trips); });
  }
  const int64_t n = x.shape()[2].value();
  if (n <= max_radix) return by_dft_matrix(x, n);
  for (auto radix = std::min(static_cast<int64_t>(std::sqrt(n)), max_radix); radix > 1; --radix) {
    if (n % radix == 0) return cooley_tukey(x, radix, n / radix);
  }
  return bluestein(x, std::bit_ceil<uint64_t>(2 * n - 1), transform);
}

}  // namespace

Value dft(Value x, int axis, bool inverse) {
  axis = normalize_axis(axis, x.rank());
  const Dim parts = x.shape().back();
  require(is_float(x.dtype()) && axis < x.rank() - 1 && (parts == 1 || parts == 2),
          "a DFT along axis {} cannot take {}, whose last axis must hold 1 or 2 floats", axis,
          x.type());
  const Dim n = x.shape()[axis];
  const Shape others = without(x.shape(), {axis, x.rank() - 1});
  Value y = reshape(moveaxis(widen(x), axis, -1), {product(others), parts, n});
  y = transform(inverse && parts == 2 ? conjugate(y) : y);
  if (inverse) y = conjugate(y) / scalar(x.graph(), n, y.dtype());
  return cast(moveaxis(reshape(y, joined(others, {2, n})), -1, axis), x.dtype());
}

}  // namespace fusewright
