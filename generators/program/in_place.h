// Which updates can do without a copy of what they update.
#pragma once

#include <map>

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Whether the group's kernel writes only what its op changes.
bool works_in_place(const Group& group, const std::optional<Gpu>& gpu);

/// For each stored value that such a group is the last to need, the result that takes its memory.
std::map<Value, Value> find_ties(const Graph& graph, const Grouping& grouping,
                                 const std::optional<Gpu>& gpu);

/// Fills `plan.states_in_place`. A state's input and output can be the same memory if the one is
/// only copied to the other, and no call can fail after it has overwritten an element. Checks are
/// moved forward to that end, and the copy is dropped.
void plan_state(Plan& plan);

}  // namespace fusewright
