#include <fusewright/frontends/python/arrays.h>

#include <array>

namespace fusewright::python {

Array from_python(const Given& given) {
  const auto& [bytes, dtype, extents] = given;
  Array array = Array::view({parse_dtype(dtype), {extents.begin(), extents.end()}},
                            {std::make_shared<std::decay_t<decltype(bytes)>>(bytes), bytes.data()});
  require(array.bytes() == bytes.nbytes(), "{} takes {} bytes but there are {}", array.type(),
          array.bytes(), bytes.nbytes());
  return array;
}

Returned to_python(const Array& array) {
  auto* kept = new Array(array);
  const nb::capsule owner(kept,
                          [](void* address) noexcept { delete static_cast<Array*>(address); });
  return {
      {kept->data(), {kept->bytes()}, owner}, name_of(array.dtype()), extents_of(array.shape())};
}

Array from_dlpack(const std::string& name, const nb::ndarray<nb::ro>& tensor) {
  // By DLPack's codes.
  constexpr std::array<std::string_view, 7> kinds{"i", "u", "f", "", "bf", "", "bool"};
  const auto [code, bits, lanes] = tensor.dtype();
  require(code < kinds.size() && !kinds.at(code).empty() && lanes == 1,
          "input {:?} has elements of a type that is not supported", name);
  const DType dtype = kinds.at(code) == "bool"
                          ? DType::boolean
                          : parse_dtype(fmt::format("{}{}", kinds.at(code), bits));
  int64_t stride = 1;
  for (size_t axis = tensor.ndim(); axis-- > 0 && tensor.size() > 0;) {
    require(tensor.shape(axis) == 1 || tensor.stride(axis) == stride,
            "input {:?} is on a GPU, and must be dense and row-major", name);
    stride *= static_cast<int64_t>(tensor.shape(axis));
  }
  return Array::view({dtype, {tensor.shape_ptr(), tensor.shape_ptr() + tensor.ndim()}},
                     {std::shared_ptr<void>(), tensor.data()});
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
