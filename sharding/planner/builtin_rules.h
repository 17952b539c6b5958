// The rules of the built-in ops. They are generated data, which a test compares with fresh
// synthesis.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

/// None for an op that is not built in.
std::optional<std::vector<Rule>> builtin_rules(const OpDef& op);

/// Synthesizes the rules of `ops`, in the format of builtin_rules.yaml.
std::string generate_rules(const std::vector<const OpDef*>& ops);

/// The page of the manual that lists the stored rules, and those of users' ops.
std::string rules_page();

}  // namespace fusewright::sharding
