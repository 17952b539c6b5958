// Puts rules from elsewhere to the test.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/sharding/rules/simulation.h>
#include <fusewright/sharding/synthesize.h>

namespace fusewright::sharding {

struct Counterexample {
  Case use;
  int world = 2;
  /// What the rule claims; or against a rule that says INVALID, what holds.
  Strategy strategy;
  std::optional<Failure> failure;  ///< None against INVALID.
};

struct Verdict {
  int cases = 0;  ///< On which the rule claimed something, and was right.
  std::optional<Counterexample> counterexample;

  /// A rule that applied to no case is unchecked, and does not hold.
  [[nodiscard]] bool holds() const { return cases > 0 && !counterexample; }
};

/// Tries each rule on hundreds of cases, the smallest first, and shrinks a counterexample until no
/// extent and no number of ranks can be less. The numbers that a rule mentions are among those
/// tried.
std::vector<Verdict> check_rules(const Operator& op, const std::vector<Rule>& rules,
                                 const KwargValues& values = {});

/// The synthesized rules that claim something that `rules` do not. Each `observed_from` has an
/// instance of that.
std::vector<StatedRule> missed_by(const Operator& op, const std::vector<Rule>& rules);

/// One line if it holds; otherwise with the shapes, the arguments, the ranks and the values.
std::string to_string(const Operator& op, const Verdict& verdict);

}  // namespace fusewright::sharding
