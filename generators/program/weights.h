#pragma once

#include <cstdint>
#include <vector>

#include <fusewright/fusion/prepare.h>
#include <fusewright/generators/program/plan.h>

namespace fusewright {

struct Weights {
  Array bytes;
  uint64_t layout;  ///< A hash of the model, its literals, and the type and the offset of each.
};

/// A hash of the ops, their attributes and their wiring. No name or weight is part of it, so a
/// model that was trained again has the same.
uint64_t fingerprint_of(const Graph& graph);

struct WeightsLayout {
  std::vector<std::pair<const Plan*, const Plan::Buffer*>> buffers;  ///< Each content once.
  int64_t bytes = 0;
  uint64_t hash = 0;
};

/// Sets the offset of every constant that a step reads. One that only prepack kernels read is left
/// out, and one that several steps or regions read is held once.
WeightsLayout lay_out_weights(Plan& plan, const Prepared& prepared);

/// Fills each in: by a copy, or by running its prepack kernel from `objects`.
Weights build_weights(const WeightsLayout& layout, const std::vector<KernelObject>& objects);

}  // namespace fusewright
