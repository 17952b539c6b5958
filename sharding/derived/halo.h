#pragma once

#include <vector>

#include <fusewright/sharding/plan.h>

namespace fusewright::sharding {

/// The ways to split a windowed op along an axis of constant length. Each rank gets its run of the
/// operands with a halo, runs the op on that, and keeps its own run of the results.
///
/// The halo comes from the op's reads. It is then proved for each rank that the op gives there what
/// it gives on the whole, which an op that uses absolute positions does not.
std::vector<Choice> halo_choices(const Node& node, int world);

}  // namespace fusewright::sharding
