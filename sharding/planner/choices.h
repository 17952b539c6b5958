#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusewright/sharding/plan.h>
#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

/// Turns the rules of ops into the ways to run one node on `world` ranks. The rules of a user's op
/// are synthesized when it is first met, and its rewrites checked.
class Choices {
 public:
  explicit Choices(int world) : world_(world) {}

  /// They hold for all values of the node's symbols. The first has all replicated.
  const std::vector<Choice>& of(const Node& node);
  bool has_rules(const OpDef& op);

 private:
  struct Rules {
    Names names;
    std::vector<Rule> plain, rewritten;
  };

  const Rules& rules_of(const OpDef& op);
  std::vector<Choice> find(const Node& node);

  int world_;
  std::map<const OpDef*, Rules> rules_;
  std::map<std::string, std::vector<Choice>> known_;
};

}  // namespace fusewright::sharding
