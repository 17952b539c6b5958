#pragma once

#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {

/// Checks the number of kernels, the values, and that `reason` is in the report.
inline void check_fusion(const Graph& graph, int kernels, const std::string& reason = "",
                         const FusionOptions& options = {}) {
  const FusionReport report = explain(graph, {.fusion = options});
  INFO(to_string(report));
  CHECK(report.kernels == kernels);
  if (reason.empty()) CHECK(report.refused.empty());
  CHECK_CONTAINS(to_string(report), reason);
  Dim::Bindings sizes;
  for (const std::string& symbol : graph.symbols()) sizes[symbol] = 19;
  check_against_reference(graph, {sizes}, {{.fusion = options}});
}

inline Value weights(Graph& g, const Shape& shape) {
  return g.constant(random_array(f32(shape), g.nodes().size()));
}

inline constexpr auto conservative = Aggressiveness::conservative;
inline constexpr auto aggressive = Aggressiveness::aggressive;

}  // namespace fusewright::test
