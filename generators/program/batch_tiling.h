// Depth-first execution: a run of kernels takes the batch a tile at a time, and so passes its
// activations through the cache. The kernels are the usual ones, called with a smaller batch.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// The symbol that leads the group's results, if each of these variants gives the same bits when it
/// is called on slices along that.
std::optional<std::string> batch_of(const Group& group,
                                    const std::vector<GeneratedKernel>& variants);

/// Chooses the runs whose activations outweigh the weights that each tile must read again.
void tile_batches(Plan& plan);

}  // namespace fusewright
