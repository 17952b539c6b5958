#pragma once

#include <optional>
#include <string>

#include <fusewright/generators/compile.h>

namespace fusewright {

/// Says which group is the first whose result on `feed` departs from the reference, and how; or
/// nothing if none does. The reference gets the inputs that the group had. A fault inside a region
/// is laid at the branch or the loop.
std::optional<std::string> first_departure(const Graph& graph, const Feed& feed,
                                           const CompileOptions& options = {});

}  // namespace fusewright
