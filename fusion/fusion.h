// Fusion by itself, for steering it and for looking at it. `compile` needs no call of these.
#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/recognise.h>
#include <fusewright/fusion/patterns.h>
#include <fusewright/fusion/report/validate.h>

namespace fusewright {

struct FusionResult {
  /// The mid-level graph that was fused: what the operations refer to, and are validated against.
  Graph original;
  /// That graph, with one node for each fused operation. It can be compiled or fused further, and
  /// each such node stays the kernel that it is.
  Graph graph;
  /// The groups of more than one of the model's ops. Those in regions refer to the regions' graphs.
  std::vector<FusedOperation> operations;
  int ops_before = 0;
  int ops_after = 0;
  std::vector<Rejection> rejected;
};

/// The groups are chosen by the costs of `processor`, and their kernels are described for it.
FusionResult apply_fusion(const Graph& graph, const FusionOptions& options = {},
                          const Processor& processor = host_isa());

/// Fuses the nodes of these names and no others, whatever the score and the limits. If they cannot
/// be one kernel, or are no match for `pattern`, the result has no operation and one rejection.
/// With no pattern, the best is taken.
FusionResult fuse_operations(const Graph& graph, const std::vector<std::string>& operations,
                             const std::string& pattern = {},
                             const Processor& processor = host_isa());

}  // namespace fusewright
