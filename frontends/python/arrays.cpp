#include <fusewright/frontends/python/arrays.h>

#include <array>

namespace fusewright::python {

namespace {

Array keeping_alive(TensorType type, Dense bytes) {
  const void* data = bytes.data();
  return Array::view(std::move(type), {std::make_shared<Dense>(std::move(bytes)), data});
}

std::optional<DType> dtype_of(const nb::dlpack::dtype& given) {
  using enum nb::dlpack::dtype_code;
  constexpr std::array codes{Float, Int, UInt, Bool};  // by `DTypeKind`
  for (const auto& [dtype, name, kind, bytes] : all_dtypes) {
    const auto code = dtype == DType::bf16 ? Bfloat : codes.at(static_cast<size_t>(kind));
    if (given.code == static_cast<uint8_t>(code) && given.bits == 8 * bytes && given.lanes == 1)
      return dtype;
  }
  return std::nullopt;
}

Shape shape_of(const auto& tensor) {
  return {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()};
}

}  // namespace

Array from_python(const Given& given) {
  const auto& [bytes, dtype, extents] = given;
  Array array = keeping_alive({parse_dtype(dtype), {extents.begin(), extents.end()}}, bytes);
  require(array.bytes() == bytes.nbytes(), "{} takes {} bytes but there are {}", array.type(),
          array.bytes(), bytes.nbytes());
  return array;
}

std::optional<Array> from_numpy(nb::handle value) {
  if (Py_TYPE(value.ptr())->tp_name != std::string_view("numpy.ndarray")) return std::nullopt;
  Dense dense;
  if (!nb::try_cast(value, dense, false)) return std::nullopt;
  const std::optional<DType> dtype = dtype_of(dense.dtype());
  if (!dtype || reinterpret_cast<uintptr_t>(dense.data()) % size_of(*dtype) != 0)
    return std::nullopt;
  TensorType type{*dtype, shape_of(dense)};
  return keeping_alive(std::move(type), std::move(dense));
}

Returned to_python(const Array& array) {
  auto* kept = new Array(array);
  const nb::capsule owner(kept,
                          [](void* address) noexcept { delete static_cast<Array*>(address); });
  return {
      {kept->data(), {kept->bytes()}, owner}, name_of(array.dtype()), extents_of(array.shape())};
}

Array from_dlpack(const std::string& name, const nb::ndarray<nb::ro>& tensor) {
  const std::optional<DType> dtype = dtype_of(tensor.dtype());
  if (!dtype) fail("input {:?} has elements of a type that is not supported", name);
  int64_t stride = 1;
  for (size_t axis = tensor.ndim(); axis-- > 0 && tensor.size() > 0;) {
    require(tensor.shape(axis) == 1 || tensor.stride(axis) == stride,
            "input {:?} is on a GPU, and must be dense and row-major", name);
    stride *= static_cast<int64_t>(tensor.shape(axis));
  }
  return Array::view({*dtype, shape_of(tensor)}, {std::shared_ptr<void>(), tensor.data()});
}

Extents extents_of(const Shape& shape) {
  Extents extents;
  for (const Dim& extent : shape) extents.push_back(extent.value());
  return extents;
}

void* address_in(nb::handle number) {
  return reinterpret_cast<void*>(nb::cast<uintptr_t>(number));  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace fusewright::python
