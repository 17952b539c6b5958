// The built-in ops, as free functions and operators on a graph's values. Names and rules follow
// NumPy: operands broadcast, negative axes count from the end, and element types must match. The
// layers of neural networks are in nn.h, and control flow in dsl/control.h.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// A constant of rank 0, in the graph and with the element type of `like`.
Value scalar_like(Value like, double value);

/// The i64 vector of `values`, which may be symbolic.
Value extents(Graph& graph, const Shape& values);
/// One such value, as a tensor of rank 0.
Value scalar(Graph& graph, const Dim& value, DType dtype = DType::i64);
/// The i64 vector 0, 1, …, `count` - 1.
Value arange(Graph& graph, const Dim& count);

// Integer arithmetic wraps round. Integer division rounds towards zero, and gives 0 for x / 0.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator-(Value x);
inline Value operator+(Value a, double b) { return a + scalar_like(a, b); }
inline Value operator-(Value a, double b) { return a - scalar_like(a, b); }
inline Value operator*(Value a, double b) { return a * scalar_like(a, b); }
inline Value operator/(Value a, double b) { return a / scalar_like(a, b); }
inline Value operator+(double a, Value b) { return scalar_like(b, a) + b; }
inline Value operator-(double a, Value b) { return scalar_like(b, a) - b; }
inline Value operator*(double a, Value b) { return scalar_like(b, a) * b; }
inline Value operator/(double a, Value b) { return scalar_like(b, a) / b; }
Value maximum(Value a, Value b);
Value minimum(Value a, Value b);
Value pow(Value x, Value y);
/// With the sign of `b`, as in Python; and with the sign of `a`, as in C.
Value remainder(Value a, Value b);
Value fmod(Value a, Value b);

Value equal(Value a, Value b);
Value less(Value a, Value b);
Value less_equal(Value a, Value b);
Value greater(Value a, Value b);
Value greater_equal(Value a, Value b);
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
Value logical_xor(Value a, Value b);
Value logical_not(Value x);
Value isnan(Value x);
Value where(Value condition, Value a, Value b);

Value bitwise_and(Value a, Value b);
Value bitwise_or(Value a, Value b);
Value bitwise_xor(Value a, Value b);
Value bitwise_not(Value x);
/// A count that is negative, or not less than the width of the type, shifts every bit out.
Value left_shift(Value x, Value count);
Value right_shift(Value x, Value count);

Value abs(Value x);
Value sign(Value x);
Value floor(Value x);
Value ceil(Value x);
/// Halves go to the even neighbour.
Value round(Value x);
Value sqrt(Value x);
Value reciprocal(Value x);
Value exp(Value x);
Value expm1(Value x);
Value log(Value x);
Value log1p(Value x);
Value erf(Value x);
Value sin(Value x);
Value cos(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value relu(Value x);
Value gelu(Value x);
/// GELU's approximation by tanh.
Value gelu_tanh(Value x);
Value cast(Value x, DType dtype);
/// f16 and bf16 become f32. Other types stay.
inline Value widen(Value x) { return cast(x, widen(x.dtype())); }
/// The same bits as another type of the same size.
Value bitcast(Value x, DType dtype);

/// One extent of `shape` may be -1. A reshape moves no data.
Value reshape(Value x, Shape shape);
/// Inserts an axis of extent 1, which is `axis` of the result.
Value expand_dims(Value x, int axis);
/// With no `order`, the axes are reversed.
Value transpose(Value x, std::vector<int64_t> order = {});
Value moveaxis(Value x, int from, int to);
Value flip(Value x, int axis);
Value broadcast_to(Value x, Shape shape);
Value tile(Value x, Shape repeats);
/// `count` elements along `axis`, from `start` and `step` apart. They must all exist.
Value slice(Value x, int axis, Dim start, Dim count, int64_t step = 1);
std::vector<Value> split(Value x, int axis, Shape sizes);
Value concat(const std::vector<Value>& parts, int axis);
/// `x`, with `values` in the place of its elements from `start` on along `axis`. `offsets` has a
/// number to add to `start` for each entry of axis 0. If nothing else needs `x`, no more is
/// written.
Value update_slice(Value x, Value values, int axis, Dim start, std::optional<Value> offsets = {});

/// What lies `before` and `after` each axis, and `between` its elements. A negative amount crops.
/// An empty list is all zeros.
struct Padding {
  Shape before, after;
  std::vector<int64_t> between;
};
/// With the one element of `value`.
Value pad(Value x, Padding padding, Value value);
/// With elements of `x`: `mode` is "edge", "reflect" or "wrap".
Value pad(Value x, Padding padding, std::string mode);

/// Of the last two axes, what lies on or above diagonal `k`; and on or below it. The rest is 0.
Value triu(Value x, Value k);
Value tril(Value x, Value k);
/// Adds a last axis of `depth` bools. A negative id counts from the end; one out of range sets
/// none.
Value one_hot(Value ids, Dim depth);

/// What an id out of range gives. `clamp` reads the nearer end of the table.
enum class BadIds : uint8_t { error, zeros, clamp };
const char* name_of(BadIds policy);
/// NumPy's `take`. A negative id counts from the end.
Value gather(Value table, Value ids, int axis = 0, BadIds bad_ids = BadIds::error);
/// The last axis of `ids` holds coordinates for as many axes of `data`, after its first
/// `batch_dims`.
Value gather_nd(Value data, Value ids, int batch_dims = 0);
/// NumPy's `take_along_axis`.
Value gather_elements(Value data, Value ids, int axis = 0);
/// `data`, with `updates` put where the gather of the same name reads. Updates apply in row-major
/// order, by a `reduction` of "none" (which replaces), "add", "mul", "max", "min" or
/// "mean". A mean counts the old element too, and for integers rounds down.
Value scatter_nd(Value data, Value ids, Value updates, std::string reduction = "none");
Value scatter_elements(Value data, Value ids, Value updates, int axis = 0,
                       std::string reduction = "none");

Value matmul(Value a, Value b);
/// The cross products of the vectors that lie along `axis`, whose extent is 3.
Value cross(Value a, Value b, int axis = -1);
/// `a · b` for the rows whose bit is set in `mask`, and zeros for the others. It is an error unless
/// `n` of every `m` rows are set; a last, partial block may have fewer.
Value masked_matmul(Value a, Value b, Value mask, int n, int m);
Value einsum(std::string equation, const std::vector<Value>& operands);

// With no `axes`, these reduce all.
Value sum(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value mean(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value prod(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value amax(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value amin(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value sum_squares(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value l2_norm(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value logsumexp(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);

// The first position of the extreme, or of a NaN.
Value argmax(Value x, int axis, bool keepdims = false);
Value argmin(Value x, int axis, bool keepdims = false);
Value cumsum(Value x, int axis);
Value cumprod(Value x, int axis);

/// Values in order, and the positions that they had. Equal ones keep their order; NaN is greatest.
struct Sorted {
  Value values, positions;
};
Sorted sort(Value x, int axis = -1, bool descending = false);
Sorted top_k(Value x, Dim k, int axis = -1, bool largest = true);

/// The positions of the true elements of a vector. Their number depends on the data.
Value true_positions(Value mask);

/// The distinct slices of a tensor along an axis; the first position of each; which of them is at
/// each position; and how often each occurs.
struct Unique {
  Value values, first, inverse, counts;
};
/// They are in ascending order if `sorted`, and otherwise in the order in which they first occur.
Unique unique(Value x, int axis = 0, bool sorted = true);

/// The determinants of the matrices in the last two axes.
Value det(Value x);

/// The discrete Fourier transform along `axis`, in O(n log n) for any length. The last axis of `x`
/// holds the real part, and the imaginary part if there is one. That of the result holds both.
Value dft(Value x, int axis = -2, bool inverse = false);
/// Cuts axis 1 of `x` into frames of `length` that start `step` apart: [batch, frame, length, …].
Value frames(Value x, Dim length, Dim step);
/// a0 - a1 cos(2 pi i / period) + a2 cos(4 pi i / period), for i below `length`, in f64. The
/// windows of Hann, Hamming and Blackman are of this form.
Value cosine_window(Graph& graph, const Dim& length, const Dim& period, double a0, double a1,
                    double a2 = 0);

/// A key that is new in each call of a context, and in each iteration of a loop. With one seed,
/// every context goes through the same keys.
Value random_key(Graph& graph, int64_t seed);
/// Random numbers in [0, 1), and from the standard normal distribution. Each is a function of the
/// key and its position. The type is f32 or f64.
Value random_uniform(Value key, Shape shape, DType dtype = DType::f32);
Value random_normal(Value key, Shape shape, DType dtype = DType::f32);

Value softmax(Value x, int axis = -1);
Value log_softmax(Value x, int axis = -1);
// These normalize over the axes from `axis` on.
Value layer_norm(Value x, Value scale, Value bias, int axis = -1, double epsilon = 1e-5);
Value rms_norm(Value x, Value scale, int axis = -1, double epsilon = 1e-5);

/// The first result of any registered op, a user's included: `call("mish", {x})`.
Value call(std::string_view op, const std::vector<Value>& operands, const Attrs& attrs = {});

}  // namespace fusewright
