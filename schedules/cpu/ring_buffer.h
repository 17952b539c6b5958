// The rows of an image that a depthwise convolution keeps, padded and with any prologue, while its
// window slides down. The caller places them.
#pragma once

#include <fusewright/schedules/kernel.h>

namespace fusewright {

/// The rows of `image`, which is [image, y, x, channel], for so many `channels` at a time. A column
/// past either end repeats the nearest.
Tensor stage_rows(const Kernel& k, const Stage& image, const Dim& channels);

/// The same for all channels, where the prologue starts with `product`, a pointwise convolution.
Tensor compute_rows(Kernel& k, const Stage& image, const Stage& product);

/// Counts of vectors, in the order of how much they compute twice. A block is no wider than the
/// `channels`, and the last one overlaps the one before.
std::vector<int> vector_counts(const std::vector<int>& counts, int lanes, const Dim& channels);

}  // namespace fusewright
