#pragma once

#include <string>

#include <fusewright/dsl/array.h>
#include <fusewright/generators/support/files.h>

namespace fusewright::npy {

bool is_npy(std::string_view bytes);

/// Reads format 1, 2 or 3, in either byte order and in C or Fortran order.
Array decode(const MappedFile& file);

/// Every type but bf16.
bool can_hold(DType dtype);

/// What precedes the elements in a file of `type`.
std::string header(const TensorType& type);

}  // namespace fusewright::npy
