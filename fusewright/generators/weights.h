#pragma once

#include <cstdint>
#include <vector>

#include <fusewright/generators/plan.h>

namespace fusewright {

struct Weights {
  Array bytes;
  uint64_t layout;  ///< A hash of the type and the offset of each.
};

/// Lays out every constant that a step reads, sets its offset in the plan, and fills it in: by a
/// copy, or by running its recipe from `objects`. A constant that only recipes read is left out,
/// and one that several steps or regions read is held once.
Weights build_weights(Plan& plan, const std::vector<KernelObject>& objects);

}  // namespace fusewright
