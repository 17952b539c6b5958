#pragma once

#include <string>
#include <vector>

#include <fusewright/sharding/rules/cases.h>
#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

struct StatedRule {
  Rule rule;
  std::string justification;
  std::vector<std::string> observed_from;  ///< A few cases, each with the strategy that held.
};

struct RuleSet {
  std::string op;
  std::string category;  ///< Empty for a function, which has no access map.
  std::vector<StatedRule> rules;
};

/// Few, short rules for the operator. They are learnt from sweeps on 2 to 4 ranks, and then tested
/// on up to 7, with shapes and keyword arguments that the sweeps did not have. A counterexample
/// joins the sweeps, and the rules are learnt again; what has not passed a whole round is dropped.
///
/// That replicated inputs give a replicated result goes without saying.
RuleSet synthesize_rules(const Operator& op, const CaseSource::Hints& hints = {});

}  // namespace fusewright::sharding
