#pragma once

#include <deque>
#include <vector>

#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

/// What one simulation found.
struct Observation {
  Case use;
  Facts facts;
  std::vector<Strategy> valid;  ///< In order.
  AccessMap access;             ///< If it is known.
};

/// Whether a valid strategy deserves a rule. It does not if all is replicated; if the result does
/// not depend on what is split; or if it may owe its validity to an extent of 1, a factor of 0, or
/// windows that happen to end where shards do.
bool is_telling(const Names& names, const Observation& seen, const Strategy& strategy);

/// A strategy without its dims. With `repeats` it has one input, which stands for any number.
struct Form {
  std::vector<Placement::Kind> inputs;
  bool repeats = false;
  Placement::Kind output = Placement::replicated;
  auto operator<=>(const Form&) const = default;
};

/// Of an op that takes any number of operands, only two may differ in their placements.
std::optional<Form> form_of(const Strategy& strategy, bool is_variadic);

/// A rule that has no condition yet, and the alternatives, each a conjunction, under which it
/// holds.
struct Draft {
  Rule rule;
  std::vector<std::vector<Expression>> alternatives;
};

/// Covers the telling strategies of one form greedily, with few and short rules that claim nothing
/// that was refuted. What only a condition with too little support could cover is left out.
std::vector<Draft> learn(const Names& names, const Form& form, bool is_variadic,
                         const std::deque<Observation>& observations);

/// What the alternatives share is said once, and a dim that the condition fixes is named in place.
Rule finish(const Draft& draft);

}  // namespace fusewright::sharding
