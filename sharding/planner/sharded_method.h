// The rules that hold only if a rank runs the op's `sharded` method in place of the op.
#pragma once

#include <vector>

#include <fusewright/sharding/check.h>

namespace fusewright::sharding {

std::vector<Rule> rewritten_rules(const OpDef& op);

/// Runs the method on each simulated rank, for up to `cases` uses that `rule` applies to.
Verdict check_rewrite(const OpDef& op, const Rule& rule, int cases);

}  // namespace fusewright::sharding
