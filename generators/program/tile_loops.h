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

/// Whether a loop over a batch starts or ends just before that step.
bool is_border(const Plan& plan, int step);

}  // namespace fusewright
