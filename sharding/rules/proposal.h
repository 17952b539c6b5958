// The YAML in which a person or a language model proposes rules, and in which we print ours.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/sharding/synthesize.h>

namespace fusewright::sharding {

inline constexpr int rule_file_version = 1;
inline constexpr size_t longest_proposal = size_t{1} << 20U;

struct ProposedRule {
  int line = 0;
  std::optional<Rule> rule;
  std::string error;  ///< Why there is no rule.
  std::string justification;
};

struct Proposal {
  Operator op;
  KwargValues kwargs_to_sweep;  ///< An empty list means all values.
  std::vector<ProposedRule> rules;
  std::vector<std::string> warnings;

  /// Those that could be read.
  [[nodiscard]] std::vector<Rule> readable_rules() const;
};

/// Reads YAML or JSON, bare or in Markdown fences among prose. Only `version`, `operator`,
/// `kwargs_to_sweep` and `conditional_rules` need to be well formed. With `op`, the text need not
/// name one.
Proposal read_proposal(std::string_view text, const Operator* op = nullptr);

/// `read_proposal` reads the last two back.
std::string to_text(const RuleSet& set);
std::string to_yaml(const RuleSet& set);
std::string to_json(const RuleSet& set);

}  // namespace fusewright::sharding
