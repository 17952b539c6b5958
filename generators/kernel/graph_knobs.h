// The choices that hold for a whole graph: its layout, its algorithms and how far it is fused. They
// are tuned and recorded as the knobs of a kernel are.
#pragma once

#include <fusewright/dsl/processor.h>
#include <fusewright/fusion/options.h>
#include <fusewright/generators/kernel/records.h>

namespace fusewright {

/// The first value of each is what `fusion` says. No other allows more rounding than that.
Knobs graph_knobs(const FusionOptions& fusion);

FusionOptions with_graph_knobs(FusionOptions fusion, const Config& knobs);

/// `fingerprint` stands for the graph, whatever its sizes and its weights.
WorkloadKey graph_key(uint64_t fingerprint, const Processor& processor);

/// `fusion`, with the knobs of the winner among `records`, if there is one.
FusionOptions tuned_fusion(const FusionOptions& fusion, const WorkloadKey& graph,
                           const std::vector<Record>& records, const Warn& warn);

}  // namespace fusewright
