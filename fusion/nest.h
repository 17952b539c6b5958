// Whether some nodes can be one kernel at all. This is read off access maps; it knows no op by
// name.
#pragma once

#include <optional>
#include <set>
#include <string>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// It needs a loop nest of its own.
bool is_anchor(const Node& node);
/// It reads every operand one to one.
bool is_pointwise(const Node& node);
/// It only reindexes, so each consumer can have a copy of it.
bool is_free(const Node& node);
/// It sums the products of a sliding window and its weights.
bool is_convolution(const Node& node);
/// It has lookups and a concat.
bool is_gather_concat(const Group& group);

using NodeSet = std::set<const Node*>;

/// The members that depend on one of `sources`, by way of members. No source is in it for itself.
NodeSet downstream(const Group& group, const NodeSet& sources);

/// Sets the group's nest and anchor from its nodes and outputs; or says why it has none.
std::optional<std::string> choose_nest(Group& group);

}  // namespace fusewright
