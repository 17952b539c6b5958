// The built-in ops, as free functions and operators on a graph's values. Names and rules follow
// NumPy: operands broadcast, negative axes count from the end, and element types must match.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// A constant of rank 0, in the graph and with the element type of `like`.
Value scalar_like(Value like, double value);

/// The i64 vector of `values`, which may be symbolic.
Value extents(Graph& graph, const Shape& values);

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

Value equal(Value a, Value b);
Value less(Value a, Value b);
Value less_equal(Value a, Value b);
Value greater(Value a, Value b);
Value greater_equal(Value a, Value b);
Value logical_and(Value a, Value b);
Value logical_or(Value a, Value b);
Value logical_not(Value x);
Value isnan(Value x);
Value where(Value condition, Value a, Value b);

Value abs(Value x);
Value sqrt(Value x);
Value reciprocal(Value x);
Value exp(Value x);
Value log(Value x);
Value erf(Value x);
Value tanh(Value x);
Value sigmoid(Value x);
Value relu(Value x);
Value gelu(Value x);
/// GELU's approximation by tanh.
Value gelu_tanh(Value x);
Value cast(Value x, DType dtype);

/// One extent of `shape` may be -1. A reshape moves no data.
Value reshape(Value x, Shape shape);
/// With no `order`, the axes are reversed.
Value transpose(Value x, std::vector<int64_t> order = {});
Value broadcast_to(Value x, Shape shape);
/// `count` elements along `axis`, from `start` and `step` apart. They must all exist.
Value slice(Value x, int axis, Dim start, Dim count, int64_t step = 1);
std::vector<Value> split(Value x, int axis, Shape sizes);
Value concat(const std::vector<Value>& parts, int axis);

/// What an id out of range gives.
enum class BadIds : uint8_t { error, zeros };
/// NumPy's `take`. A negative id counts from the end.
Value gather(Value table, Value ids, int axis = 0, BadIds bad_ids = BadIds::error);
/// The last axis of `ids` holds coordinates for as many axes of `data`, after its first
/// `batch_dims`.
Value gather_nd(Value data, Value ids, int batch_dims = 0);

Value matmul(Value a, Value b);
/// `a · b` for the rows whose bit is set in `mask`, and zeros for the others. It is an error unless
/// `n` of every `m` rows are set; a last, partial block may have fewer.
Value masked_matmul(Value a, Value b, Value mask, int n, int m);

// With no `axes`, these reduce all.
Value sum(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value mean(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value prod(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value amax(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);
Value amin(Value x, std::vector<int64_t> axes = {}, bool keepdims = false);

Value softmax(Value x, int axis = -1);
// These normalize over the axes from `axis` on.
Value layer_norm(Value x, Value scale, Value bias, int axis = -1, double epsilon = 1e-5);
Value rms_norm(Value x, Value scale, int axis = -1, double epsilon = 1e-5);

}  // namespace fusewright
