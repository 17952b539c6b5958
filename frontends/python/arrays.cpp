#include <fusewright/frontends/python/arrays.h>

namespace fusewright::python {

Array from_python(const Given& given) {
  const auto& [bytes, dtype, extents] = given;
  const TensorType type{parse_dtype(dtype), {extents.begin(), extents.end()}};
  require(bytes_of(type) == bytes.size(), "{} takes {} bytes but there are {}", type,
          bytes_of(type), bytes.size());
  return Array::view(type, {std::make_shared<Given>(given), bytes.data()});
}

Returned to_python(const Array& array) {
  auto* kept = new Array(array);
  const nb::capsule owner(kept,
                          [](void* address) noexcept { delete static_cast<Array*>(address); });
  Extents extents;
  for (const Dim& extent : array.shape()) extents.push_back(extent.value());
  return {{kept->data(), {kept->bytes()}, owner}, name_of(array.dtype()), extents};
}

}  // namespace fusewright::python
