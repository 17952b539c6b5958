// Arrays cross the border as bytes with a type, since NumPy has no bf16. Neither way copies.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <fusewright/dsl/array.h>

namespace fusewright::python {

namespace nb = nanobind;

using Extents = std::vector<int64_t>;
using Dense = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Given = std::tuple<Dense, std::string, Extents>;
using Returned = std::tuple<nb::ndarray<nb::array_api, uint8_t>, std::string, Extents>;

/// It keeps Python's object alive.
Array from_python(const Given& given);
/// The same for an array of NumPy's as it is, unless `to_raw` would have to convert or refuse it.
std::optional<Array> from_numpy(nb::handle value);
Returned to_python(const Array& array);
/// A view of a dense, row-major tensor on any device. It does not keep that alive.
Array from_dlpack(const std::string& name, const nb::ndarray<nb::ro>& tensor);

Extents extents_of(const Shape& shape);
/// The address that a Python integer stands for.
void* address_in(nb::handle number);

void bind_graph(nb::module_& module);
void bind_model(nb::module_& module);
void bind_sharding(nb::module_& module);

}  // namespace fusewright::python
