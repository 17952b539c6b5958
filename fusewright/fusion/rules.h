// What may share a kernel. Everything here is read off access maps; no rule knows an op by name.
#pragma once

#include <optional>
#include <span>
#include <string>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// Members of a would-be group, in the graph's order.
using Nodes = std::span<const Node* const>;

/// It needs a loop nest of its own.
bool is_anchor(const Node& node);
/// It reads every operand one to one.
bool is_pointwise(const Node& node);
/// It only reindexes, so each consumer can have a copy of it.
bool is_free(const Node& node);

/// Why `members`, pointwise nodes and anchors, cannot be one group; or nothing if they can.
std::optional<std::string> refuse_merge(Nodes members, const FusionOptions& options);

/// Why `producers` cannot be inlined into the group of `consumers`; or nothing if they can.
std::optional<std::string> refuse_prologue(Nodes producers, Nodes consumers,
                                           const FusionOptions& options);

/// Why a node that is not pointwise cannot follow an anchor in its kernel.
std::string refuse_epilogue(const Node& anchor, const Node& consumer);

}  // namespace fusewright
