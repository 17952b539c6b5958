#include <fusewright/dsl/array.h>

#include <Halide.h>

#include <cmath>
#include <cstring>

#include <fusewright/runtime/pages.h>

namespace fusewright {
namespace {

int64_t count_elements(const TensorType& type) {
  for (const Dim& extent : type.shape) {
    require(extent.value() >= 0, "shape {} has a negative extent", type.shape);
  }
  return bytes_of(type).value() / size_of(type.dtype);
}

std::shared_ptr<const void> allocate(const TensorType& type) {
  const auto bytes = static_cast<size_t>(count_elements(type)) * size_of(type.dtype);
  if (bytes < 4096) return std::make_shared<char[]>(bytes + 1);  // NOLINT(*-avoid-c-arrays)
  const runtime::Pages pages = runtime::allocate_pages(bytes);
  require(pages.data != nullptr, "out of memory for a tensor of type {}", type);
  return {pages.data, [pages](const void*) { runtime::release_pages(pages); }};
}

/// Calls `visitor` with a value of the C++ type that stores `dtype`.
auto with_element(DType dtype, const auto& visitor) {
  switch (dtype) {
    case DType::f32: return visitor(float{});
    case DType::f16: return visitor(Halide::float16_t{});
    case DType::bf16: return visitor(Halide::bfloat16_t{});
    case DType::f64: return visitor(double{});
    case DType::i8: return visitor(int8_t{});
    case DType::i16: return visitor(int16_t{});
    case DType::i32: return visitor(int32_t{});
    case DType::i64: return visitor(int64_t{});
    case DType::u16: return visitor(uint16_t{});
    case DType::u32: return visitor(uint32_t{});
    case DType::u64: return visitor(uint64_t{});
    default: return visitor(uint8_t{});
  }
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>) {
    return static_cast<To>(value);
  } else {
    return static_cast<To>(static_cast<double>(value));
  }
}

template <typename T>
T load(const Array& array, int64_t i) {
  return with_element(array.dtype(), [&](auto element) {
    const char* address = static_cast<const char*>(array.data()) + i * sizeof element;
    std::memcpy(static_cast<void*>(&element), address, sizeof element);
    return convert<T>(element);
  });
}

template <typename T>
void store(Array& array, int64_t i, T value) {
  if (array.dtype() == DType::boolean) value = static_cast<T>(value != 0);
  with_element(array.dtype(), [&](auto element) {
    element = convert<decltype(element)>(value);
    std::memcpy(static_cast<char*>(array.data()) + i * sizeof element, &element, sizeof element);
  });
}

bool agree(const Array& got, const Array& expected, int64_t i, Tolerance tolerance) {
  if (!is_float(got.dtype())) return got.integer(i) == expected.integer(i);
  const double a = got.number(i);
  const double b = expected.number(i);
  if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
  return std::abs(a - b) <= tolerance.absolute + tolerance.relative * std::abs(b);
}

}  // namespace

Array::Array(TensorType type, std::shared_ptr<const void> data, int64_t size)
    : type_(std::move(type)), data_(std::move(data)), size_(size) {}

Array::Array(TensorType type)
    : type_(std::move(type)), data_(allocate(type_)), size_(count_elements(type_)) {}

Array::Array(TensorType type, const std::vector<double>& values) : Array(std::move(type)) {
  require(std::ssize(values) == size_, "{} has {} elements but {} values were given", type_, size_,
          values.size());
  for (int64_t i = 0; i < size_; ++i) set_number(i, values[i]);
}

Array Array::view(TensorType type, std::shared_ptr<const void> data) {
  const int64_t size = count_elements(type);
  return {std::move(type), std::move(data), size};
}

Array Array::reshaped(Shape shape) const {
  require(product(shape) == size_, "cannot reshape {} to {}", type_, shape);
  return view({type_.dtype, std::move(shape)}, data_);
}

double Array::number(int64_t i) const { return load<double>(*this, i); }
int64_t Array::integer(int64_t i) const { return load<int64_t>(*this, i); }
void Array::set_number(int64_t i, double value) { store(*this, i, value); }
void Array::set_integer(int64_t i, int64_t value) { store(*this, i, value); }

std::vector<double> Array::numbers() const {
  std::vector<double> values(size_);
  for (int64_t i = 0; i < size_; ++i) values[i] = number(i);
  return values;
}

std::vector<int64_t> position_in(const Shape& shape, int64_t flat) {
  std::vector<int64_t> position(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    position[axis] = flat % shape[axis].value();
    flat /= shape[axis].value();
  }
  return position;
}

std::optional<std::string> difference(const Array& got, const Array& expected,
                                      Tolerance tolerance) {
  if (got.type() != expected.type()) {
    return fmt::format("got {}, expected {}", got.type(), expected.type());
  }
  int64_t count = 0;
  int64_t first = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    if (!agree(got, expected, i, tolerance) && count++ == 0) first = i;
  }
  if (count == 0) return std::nullopt;

  const auto text = [&](const Array& array) {
    return is_float(array.dtype()) ? fmt::format("{:.9g}", array.number(first))
                                   : fmt::to_string(array.integer(first));
  };
  return fmt::format("{} of {} values differ; at {} got {}, expected {}", count, got.size(),
                     position_in(got.shape(), first), text(got), text(expected));
}

}  // namespace fusewright
