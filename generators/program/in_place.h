// Which updates can do without a copy of what they update.
#pragma once

#include <map>

#include <fusewright/generators/program/plan.h>

namespace fusewright {

/// Whether the group's kernel writes only what its op changes.
bool works_in_place(const Group& group, const std::optional<Gpu>& gpu);

/// The groups in an order in which such a group comes after the other readers of what it updates,
/// unless they need its result.
std::vector<const Group*> readers_first(const Grouping& grouping, const std::optional<Gpu>& gpu);

/// For each stored value that such a group is the last to need, the result that takes its memory.
std::map<Value, Value> find_ties(const Graph& graph, const std::vector<const Group*>& order,
                                 const std::optional<Gpu>& gpu);

/// The carried values of a loop's body whose input and output can be the same memory. That is so if
/// the last use of the one is a copy to the other.
std::vector<int> carried_in_place(const Plan& body, int carried);

/// For each output that a loop collects, the output of its body that holds it: an earlier one if it
/// was only a copy of that, which this drops.
std::vector<int> collect_without_copies(Plan& body, int carried);

/// The output that is an update of `input` and could be made in its memory, or -1.
int updated_into(const Plan& plan, int input);

/// Moves the checks after `first` before it, in order, for as long as they need nothing that is
/// written in between.
void hoist_checks(Plan& plan, std::vector<Plan::Step>::iterator first);

/// Fills `plan.states_in_place` by the same rule, and drops those copies. No call may fail after it
/// has overwritten an element, and checks are moved forward to that end.
void plan_state(Plan& plan);

/// Gives a kernel's result the buffer of an operand that it may overwrite and is the last to read,
/// such as a residual. Its stores then go to lines that are in the cache already.
void reuse_operands(Plan& plan);

/// For each op that still has its operand copied before it updates it, why.
std::map<const Node*, std::string> remaining_copies(Plan& plan);

}  // namespace fusewright
