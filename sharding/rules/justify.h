// Words for what an op's access map shows. They explain a rule; running the op is what checks it.
#pragma once

#include <string>
#include <vector>

#include <fusewright/sharding/rules/rule.h>

namespace fusewright::sharding {

/// Of the op as a whole, through all that it lowers to. Empty for a function.
AccessMap access_map_of(const Operator& op, const Example& use);

/// Whether the reads speak against a strategy for one result: a dim that is cut is read through a
/// window, at positions that are data, or by another dim than the result's; or an operand that is
/// not cut is read by that dim.
bool reads_forbid(const AccessMap& map, int result, const Strategy& strategy);

/// One of "reduction", "indexing", "elementwise", "cross-dim" and "normalization", going by its
/// examples. Empty for a function.
std::string category_of(const Operator& op);

/// Why a claim that is true of this case is.
std::string justify(const Operator& op, const Case& use, const Claim& claim);

/// How each dim of each operand is read, one dim a line. Empty for a function.
std::string describe_reads(const Operator& op, const Case& use);

}  // namespace fusewright::sharding
