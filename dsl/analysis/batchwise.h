#pragma once

#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// The axes whose extents use any of the symbols of `batch`.
Axes axes_with(const Shape& shape, const Dim& batch);

/// `AccessMap::batchwise`, of the algorithm that gave these `results`. The coordinate of such an
/// axis does nothing but index axes of the same extent, and nothing else uses that extent.
Axes batchwise_axes(Trace& trace, const std::vector<Tensor>& results);

}  // namespace fusewright
