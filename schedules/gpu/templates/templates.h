// The schedules that instantiate a device template. Each returns false, and changes nothing, if the
// kernel does not have its form or the GPU lacks what it needs.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/schedules/gpu/families.h>
#include <fusewright/schedules/gpu/matrix_view.h>

namespace fusewright::gpu {

/// Up to four products of one left operand, on tensor cores.
bool try_gemm(Kernel& k, const std::vector<const Stage*>& products, const MatrixView& view,
              const std::optional<GatheredRows>& rows);

/// A product, a softmax along its rows, and a product with the weights.
bool try_flash_attention(Kernel& k, const Stage& first, const Stage& second);

/// A short reduction for each element, whose neighbours are neighbours in memory: a depthwise
/// convolution or a pool, with channels last.
bool try_window(Kernel& k);

/// Reductions that are few and long, each by the whole device.
bool try_device_reductions(Kernel& k);

bool try_scan(Kernel& k);
bool try_scatter(Kernel& k);

}  // namespace fusewright::gpu
