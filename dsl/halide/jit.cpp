#include <fusewright/dsl/halide/jit.h>

#include <array>
#include <ranges>

#include <fusewright/dsl/tensor.h>

namespace fusewright {

Halide::Runtime::Buffer<> buffer_over(const Array& array) {
  std::array<halide_dimension_t, runtime::max_rank> dims;
  int rank = 0;
  int64_t stride = 1;
  for (const Dim& extent : std::views::reverse(array.shape())) {
    dims.at(rank++) = {0, static_cast<int32_t>(extent.value()), static_cast<int32_t>(stride)};
    stride *= extent.value();
  }
  // Halide takes a null address for a query, and an empty view may have one.
  static int64_t nothing = 0;
  void* data = array.size() == 0 ? &nothing : const_cast<void*>(array.data());
  return Halide::Runtime::Buffer<>(halide_type(array.dtype()), data, rank, dims.data());
}

std::mutex& jit_mutex() {
  static std::mutex mutex;
  return mutex;
}

}  // namespace fusewright
