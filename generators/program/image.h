#pragma once

#include <cstdint>
#include <vector>

#include <fusewright/generators/program/plan.h>
#include <fusewright/generators/program/weights.h>

namespace fusewright {

/// Writes a finished plan as a `runtime::Program`. Its kernel numbers are positions in `kernels`.
/// The result is in words, which gives it the alignment that it needs.
std::vector<uint64_t> write_image(const Plan& plan, const Weights& weights,
                                  const std::vector<KernelObject>& kernels);

}  // namespace fusewright
