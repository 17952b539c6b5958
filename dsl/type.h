#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fusewright/dsl/dim.h>
#include <fusewright/runtime/dtype.h>

namespace fusewright {

[[noreturn]] void refuse_axis(size_t axis, size_t rank);

/// One entry for each axis. An algorithm may be tried on ranks that its author did not think of, so
/// asking for an axis that is not there is an Error.
template <typename T>
struct PerAxis : std::vector<T> {
  using std::vector<T>::vector;
  PerAxis(std::vector<T> entries) : std::vector<T>(std::move(entries)) {}

  T& operator[](size_t axis) { return this->data()[checked(axis)]; }
  const T& operator[](size_t axis) const { return this->data()[checked(axis)]; }
  T& back() { return (*this)[this->size() - 1]; }
  [[nodiscard]] const T& back() const { return (*this)[this->size() - 1]; }

 private:
  [[nodiscard]] size_t checked(size_t axis) const {
    if (axis >= this->size()) refuse_axis(axis, this->size());
    return axis;
  }
};

/// Extents in NumPy's order: the last axis is contiguous.
using Shape = PerAxis<Dim>;
using Axes = std::vector<int>;

struct TensorType {
  DType dtype = DType::f32;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  bool operator==(const TensorType&) const = default;
};

inline TensorType f32(Shape shape) { return {DType::f32, std::move(shape)}; }
inline TensorType f16(Shape shape) { return {DType::f16, std::move(shape)}; }
inline TensorType bf16(Shape shape) { return {DType::bf16, std::move(shape)}; }
inline TensorType f64(Shape shape) { return {DType::f64, std::move(shape)}; }
inline TensorType i8(Shape shape) { return {DType::i8, std::move(shape)}; }
inline TensorType i16(Shape shape) { return {DType::i16, std::move(shape)}; }
inline TensorType i32(Shape shape) { return {DType::i32, std::move(shape)}; }
inline TensorType i64(Shape shape) { return {DType::i64, std::move(shape)}; }
inline TensorType u8(Shape shape) { return {DType::u8, std::move(shape)}; }
inline TensorType u16(Shape shape) { return {DType::u16, std::move(shape)}; }
inline TensorType u32(Shape shape) { return {DType::u32, std::move(shape)}; }
inline TensorType u64(Shape shape) { return {DType::u64, std::move(shape)}; }
inline TensorType boolean(Shape shape) { return {DType::boolean, std::move(shape)}; }

std::string to_string(DType dtype);
/// For example `f32[batch, 13]`.
std::string to_string(const TensorType& type);
DType parse_dtype(std::string_view name);
/// f16 and bf16 become f32, where their arithmetic is done. Other types stay.
DType widen(DType dtype);

inline constexpr int64_t max_tensor_bytes = int64_t{1} << 44U;
/// Refuses a type whose rank or size is past the limits. Extents that are symbolic or 0 count as 1.
void require_within_limits(const TensorType& type);

/// The number of elements.
Dim product(const Shape& shape);
Dim bytes_of(const TensorType& type);
bool is_constant(const Shape& shape);
Shape substitute(Shape shape, const Dim::Bindings& bindings);

/// NumPy's broadcasting rule. Symbolic extents are taken on trust here; `broadcast` checks them.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Counts a negative axis from the end, and refuses one out of range.
int normalize_axis(int64_t axis, int rank);
/// The same for each, in the order given. Refuses a repeated axis.
Axes normalize_axes(const std::vector<int64_t>& axes, int rank);
/// The axes from `first` up to, but not including, `last`.
Axes axis_range(int first, int last);

/// The entries of a shape or an index at `axes`.
template <typename Sequence>
Sequence only(const Sequence& all, const Axes& axes) {
  Sequence picked;
  for (const int axis : axes) picked.push_back(all[axis]);
  return picked;
}

/// The entries of a shape or an index that are not at `axes`.
template <typename Sequence>
Sequence without(const Sequence& all, const Axes& axes) {
  Axes others = axis_range(0, static_cast<int>(all.size()));
  for (const int axis : axes) std::erase(others, axis);
  return only(all, others);
}

/// A shape or an index with one entry replaced.
template <typename Sequence>
Sequence with(Sequence all, int axis, const typename Sequence::value_type& entry) {
  all[axis] = entry;
  return all;
}

/// A shape or an index followed by another.
template <typename Sequence>
Sequence joined(Sequence first, const std::type_identity_t<Sequence>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

}  // namespace fusewright

template <>
struct fmt::formatter<fusewright::DType> : fusewright::ToStringFormatter {};
template <>
struct fmt::formatter<fusewright::TensorType> : fusewright::ToStringFormatter {};
