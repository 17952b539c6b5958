#pragma once

#include <string>
#include <vector>

#include <fusewright/fusion/report/ir.h>

namespace fusewright {

struct Validation {
  std::vector<std::string> errors;
  std::vector<std::string> warnings;
};

/// Checks a fused operation against the mid-level graph that it was made from. It looks at nothing
/// but those two, so it can catch a mistake of the engine's.
Validation validate_fusion(const FusedOperation& fused, const Graph& original);

/// The same, given `users_in(original)`, for checking many.
Validation validate_fusion(const FusedOperation& fused, const Graph& original,
                           const std::vector<std::vector<const Node*>>& users);

}  // namespace fusewright
