#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fusewright/fusion/group.h>

namespace fusewright {

/// A kind of group. The engine proposes groups that can be one kernel, a merge at a time, and asks
/// each pattern. Of those that match, the one with the highest score names the group, and its score
/// decides; among equals, the one registered last.
struct Pattern {
  std::string name;
  /// It sees the nodes, inputs, outputs, nest and anchor.
  std::function<bool(const Group&)> matches;
  /// Added to the score of the cost model, for a gain that the model does not see.
  int bonus = 0;
};

/// Keeps `pattern` for the life of the process. It returns true, to initialise a static with.
bool register_pattern(Pattern pattern);

/// The built-in ones, then the user's in the order of their registration.
std::vector<Pattern> registered_patterns();

/// The best of `patterns` for `group`. Some built-in one matches every group that has a nest.
const Pattern* best_pattern(const std::vector<Pattern>& patterns, const Group& group);

}  // namespace fusewright
