// Depth-first execution: a run of kernels takes the batch or its rows a tile at a time, and so
// passes its activations through the cache. The kernels are the usual ones, called with a smaller
// size.
#pragma once

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Chooses the runs in which each thread takes its own items, and within those the runs whose
/// activations outweigh the weights that each tile must read again.
void tile_batches(Plan& plan);

/// Chooses the runs of products, such as an MLP, whose weights fit a core's cache beside a tile of
/// rows. Each lies inside or outside a loop over the batch, so those must be chosen first.
void tile_rows(Plan& plan, int64_t cache_bytes);

/// A GPU has no such loops. Nor has a model with state, which may lie where the next one is
/// written, with room to spare.
bool may_tile(const Plan& plan);

/// The buffers that the steps from `first` up to `end` share with the caller or with other steps.
std::vector<int> outer_buffers(const Plan& plan, int first, int end, const Uses& uses);

/// Whether a loop over a batch starts or ends just before that step.
bool is_border(const Plan& plan, int step);

}  // namespace fusewright
