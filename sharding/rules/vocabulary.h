// What synthesis may say: the dims that a placement can name, and the comparisons that a condition
// can be made of. Both come in order of preference, the plainest first.
#pragma once

#include <vector>

#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

struct Phrase {
  Expression expression;
  int cost = 1;
};

/// For operand `position` or `Expression::output`, where `d` is a dim of operand `anchor`.
std::vector<Phrase> dim_terms(const Names& names, int position, int anchor);

/// For the condition of `rule`. `facts` supply the values that keyword arguments are compared with.
std::vector<Phrase> comparisons(const Names& names, const Rule& rule,
                                const std::vector<const Facts*>& facts);

}  // namespace fusewright::sharding
