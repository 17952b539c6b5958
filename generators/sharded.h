// Compiling a graph that is spread over several ranks.
#pragma once

#include <cstdint>

#include <fusewright/generators/compile.h>
#include <fusewright/sharding/plan.h>

namespace fusewright {

/// The part of one rank, fused and scheduled for its own shapes. Of the weights it reads only its
/// own, if it is given the plan's `identity`. The dims are those of the plan, and not of `options`.
CompiledModel compile(const sharding::ShardPlan& plan, int rank, CompileOptions options = {},
                      std::optional<uint64_t> identity = std::nullopt);

/// The hash by which ranks tell that they have the same model and plan. It covers every weight.
uint64_t fingerprint_of(const sharding::ShardPlan& plan);

}  // namespace fusewright
