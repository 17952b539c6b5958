// Asks a language model, or any other program, for rules, and keeps those that pass.
#pragma once

#include <functional>
#include <string>

#include <fusewright/sharding/synthesize.h>

namespace fusewright::sharding {

/// The op's signature and meaning, the strategies that hold whatever its keyword arguments, the
/// grammar of rules and the format of an answer.
std::string prompt_for(const Operator& op);

struct Proposer {
  /// Answers a prompt, and remembers nothing. An Error ends the conversation.
  std::function<std::string(const std::string& prompt)> ask;
  int rounds = 4;
  /// Told what became of each answer.
  std::function<void(const std::string&)> report = [](const std::string&) {};
};

/// The first answer names the keyword arguments to sweep. Each later prompt has the results, and
/// the verdicts on the rules so far. It ends early once those all hold and cover the sweep. Only
/// rules that `check_rules` passed are returned.
RuleSet ask_for_rules(const Operator& op, const Proposer& proposer);

}  // namespace fusewright::sharding
