#pragma once

#include <cstdint>
#include <vector>

#include <fusewright/generators/program/plan.h>

namespace fusewright {

struct Weights {
  Array bytes;
  uint64_t layout;  ///< A hash of the model, and of the type and the offset of each.
};

/// A hash of the ops, their attributes and their wiring. No name or weight is part of it, so a
/// model that was trained again has the same.
uint64_t fingerprint_of(const Graph& graph);

/// Lays out every constant that a step reads, sets its offset in the plan, and fills it in: by a
/// copy, or by running its recipe from `objects`. A constant that only recipes read is left out,
/// and one that several steps or regions read is held once.
Weights build_weights(Plan& plan, const std::vector<KernelObject>& objects, uint64_t model);

}  // namespace fusewright
