#include <fusewright/dsl/array.h>

#include <Halide.h>
#include <sys/mman.h>

#include <cmath>
#include <concepts>
#include <cstring>
#include <limits>
#include <mutex>
#include <new>
#include <span>

#include <fusewright/runtime/pages.h>

namespace fusewright {
namespace {

int64_t count_elements(const TensorType& type) {
  require_within_limits(type);
  int64_t count = 1;
  for (const Dim& extent : type.shape) {
    require(extent.value() >= 0, "shape {} has a negative extent", type.shape);
    count *= extent.value();
  }
  return count;
}

std::shared_ptr<const void> allocate(const TensorType& type, bool zeroes = true) {
  const auto bytes = static_cast<size_t>(count_elements(type)) * size_of(type.dtype);
  // The heap reuses blocks of up to 32 MB, so the results of a call cause no page faults. Larger
  // arrays get huge pages, which cause few, and come as zeros.
  if (constexpr std::align_val_t line{64}; bytes < size_t{zeroes ? 1U : 32U} << 20U) {
    void* data = operator new(bytes, line, std::nothrow);
    require(data != nullptr, "out of memory for a tensor of type {}", type);
    return {zeroes ? std::memset(data, 0, bytes) : data,
            [](void* data) { operator delete(data, line); }};
  }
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

/// C++ leaves the plain cast undefined for a value that `To` cannot hold.
template <std::integral To>
To truncated(double value) {
  if (std::isnan(value)) return 0;
  if (value < -0x1p63) return std::numeric_limits<To>::min();
  if (value < 0x1p63) return static_cast<To>(static_cast<int64_t>(value));
  if (std::is_unsigned_v<To> && value < 0x1p64)
    return static_cast<To>(static_cast<uint64_t>(value));
  return std::numeric_limits<To>::max();
}

template <typename To, typename From>
To convert(From value) {
  if constexpr (std::is_integral_v<To> && !std::is_integral_v<From>) {
    return truncated<To>(static_cast<double>(value));
  } else if constexpr (std::is_arithmetic_v<To> && std::is_arithmetic_v<From>) {
    return static_cast<To>(value);
  } else {
    return static_cast<To>(static_cast<double>(value));
  }
}

void require_element(const Array& array, int64_t i) {
  require(i >= 0 && i < array.size(), "{} has no element {}", array.type(), i);
}

template <typename T>
T load(const Array& array, int64_t i) {
  require_element(array, i);
  return with_element(array.dtype(), [&](auto element) {
    const char* address = static_cast<const char*>(array.data()) + i * sizeof element;
    std::memcpy(static_cast<void*>(&element), address, sizeof element);
    return convert<T>(element);
  });
}

template <typename T>
void store(Array& array, int64_t i, T value) {
  require_element(array, i);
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

void drop_pages(const char* first, size_t bytes) {
  constexpr uintptr_t page = 4096;
  const uintptr_t before = reinterpret_cast<uintptr_t>(first) % page;
  if (bytes > 0) madvise(const_cast<char*>(first) - before, before + bytes, MADV_DONTNEED);
}

}  // namespace

struct Array::Runs {
  size_t bytes, pitch;
  std::once_flag once;
  std::shared_ptr<const void> dense;
};

Array::Array(TensorType type, std::shared_ptr<const void> data, int64_t size)
    : type_(std::move(type)), data_(std::move(data)), size_(size) {}

Array::Array(TensorType type)
    : type_(std::move(type)), data_(allocate(type_)), size_(count_elements(type_)) {}

Array::Array(TensorType type, const std::vector<double>& values) : Array(std::move(type)) {
  require(std::ssize(values) == size_, "{} has {} elements but {} values were given", type_, size_,
          values.size());
  for (int64_t i = 0; i < size_; ++i) set_number(i, values[i]);
}

Array Array::uninitialized(TensorType type) {
  std::shared_ptr<const void> data = allocate(type, false);
  return view(std::move(type), std::move(data));
}

Array Array::view(TensorType type, std::shared_ptr<const void> data) {
  const int64_t size = count_elements(type);
  return {std::move(type), std::move(data), size};
}

Array Array::reshaped(Shape shape) const {
  require(product(shape) == size_, "cannot reshape {} to {}", type_, shape);
  Array other = *this;
  other.type_.shape = std::move(shape);
  return other;
}

Array Array::mapped(TensorType type, std::shared_ptr<const void> data) {
  Array array = view(std::move(type), std::move(data));
  array.is_mapped_ = true;
  if (array.dtype() != DType::boolean) return array;
  const std::span bytes(static_cast<const uint8_t*>(array.data()), array.bytes());
  if (std::ranges::all_of(bytes, [](uint8_t byte) { return byte <= 1; })) return array;
  Array plain(array.type());
  std::ranges::transform(bytes, static_cast<bool*>(plain.data()), [](uint8_t b) { return b != 0; });
  return plain;
}

Array Array::sliced(int axis, int64_t start, int64_t count) const {
  const int64_t extent = shape().at(axis).value();
  require(start >= 0 && count >= 0 && start + count <= extent,
          "{} has no {} positions from {} on axis {}", type_, count, start, axis);
  const size_t slab = bytes_of({dtype(), without(shape(), axis_range(0, axis + 1))}).value();
  const char* first = static_cast<const char*>(data()) + start * slab;
  Array part = view({dtype(), with(shape(), axis, count)}, {runs_ ? runs_->dense : data_, first});
  part.is_mapped_ = is_mapped_ && !runs_;
  if (count < extent && part.bytes() > count * slab)
    part.runs_ = std::make_shared<Runs>(count * slab, extent * slab);
  return part;
}

const void* Array::gathered() const {
  std::call_once(runs_->once, [&] {
    runs_->dense = allocate(type_);
    copy_to(const_cast<void*>(runs_->dense.get()));
  });
  return runs_->dense.get();
}

std::string Array::identity() const {
  return fmt::format("{}+{}/{};", data_.get(), bytes(), runs_ ? runs_->bytes : bytes());
}

void Array::copy_to(void* target) const {
  auto* next = static_cast<char*>(target);
  for_each_piece([&](std::string_view piece) {
    next = static_cast<char*>(mempcpy(next, piece.data(), piece.size()));
  });
}

void Array::for_each_piece(const std::function<void(std::string_view)>& use) const {
  constexpr size_t chunk = size_t{1} << 24U;
  const size_t run = runs_ ? runs_->bytes : chunk;
  const auto* source = static_cast<const char*>(data_.get());
  const char* kept = source;
  for (size_t done = 0; done < bytes(); done += run, source += runs_ ? runs_->pitch : chunk) {
    const size_t count = std::min(run, bytes() - done);
    use({source, count});
    const size_t resident = source + count - kept;
    if (!is_mapped_ || (resident < chunk && done + count < bytes())) continue;
    drop_pages(kept, resident);
    kept += resident;
  }
}

void Array::unload() const {
  if (is_mapped_ && !runs_) drop_pages(static_cast<const char*>(data_.get()), bytes());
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
