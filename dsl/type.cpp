#include <fusewright/dsl/type.h>

#include <algorithm>
#include <numeric>
#include <ranges>

namespace fusewright {

void refuse_axis(size_t axis, size_t rank) {
  fail("there is no axis {} in a shape or an index of rank {}", static_cast<ptrdiff_t>(axis), rank);
}

std::string to_string(DType dtype) { return name_of(dtype); }

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}", type.dtype, type.shape);
}

DType parse_dtype(std::string_view name) {
  for (const DTypeInfo& info : all_dtypes) {
    if (name == info.name) return info.dtype;
  }
  fail("{:?} is no element type; the types are {}", name,
       fmt::join(all_dtypes | std::views::transform(&DTypeInfo::name), ", "));
}

DType widen(DType dtype) { return is_float(dtype) && size_of(dtype) == 2 ? DType::f32 : dtype; }

void require_within_limits(const TensorType& type) {
  require(type.rank() <= runtime::max_rank, "a tensor has rank {} but the limit is {}", type.rank(),
          runtime::max_rank);
  int64_t room = max_tensor_bytes / size_of(type.dtype);
  for (const Dim& extent : type.shape) {
    if (extent.is_constant()) room /= std::max<int64_t>(extent.value(), 1);
  }
  require(room > 0, "{} is past the limit of {} TB for a tensor", type, max_tensor_bytes >> 40);
}

Dim product(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies());
}

Dim bytes_of(const TensorType& type) { return product(type.shape) * size_of(type.dtype); }

bool is_constant(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_constant); }

Shape substitute(Shape shape, const Dim::Bindings& bindings) {
  for (Dim& extent : shape) extent = extent.substitute(bindings);
  return shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++extent) {
    require(*extent == *other || *extent == 1 || *other == 1 || !is_constant({*extent, *other}),
            "shapes {} and {} do not broadcast", a, b);
    *extent = broadcast(*extent, *other);
  }
  return result;
}

int normalize_axis(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "axis {} is out of range for a tensor of rank {}", axis,
          rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes normalize_axes(const std::vector<int64_t>& axes, int rank) {
  Axes result;
  for (const int64_t axis : axes) {
    result.push_back(normalize_axis(axis, rank));
    require(std::ranges::count(result, result.back()) == 1, "axes {} repeat an axis", axes);
  }
  return result;
}

Axes axis_range(int first, int last) {
  Axes axes(std::max(last - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

}  // namespace fusewright
