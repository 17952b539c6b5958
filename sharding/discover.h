// Finds which placements of an op's inputs give which placement of its result, by running it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusewright/sharding/rules/operator.h>
#include <fusewright/sharding/rules/placement.h>

namespace fusewright::sharding {

/// The verdicts for exactly these shapes and keyword arguments.
struct Discovery {
  Case use;
  /// They held on 2, 3 and 4 ranks, uneven and empty shards included.
  std::vector<Strategy> valid;
  /// They held on just the numbers of ranks that divide every sharded dim, the result's too.
  std::map<Strategy, std::vector<int>> even_only;
  /// They held on these numbers, where the borders of shards happen to line up.
  std::map<Strategy, std::vector<int>> some_worlds;
};

/// Tries every combination of input placements. `op` is a name, an `OpDef` or a function.
Discovery discover_strategies(const Operator& op, const std::vector<Shape>& shapes,
                              const Attrs& kwargs = {});

/// The values to try, for each keyword argument.
using KwargValues = std::map<std::string, std::vector<Attr>>;

struct KwargsSweep {
  std::vector<Strategy> always;  ///< Valid for every combination of values.
  /// One for each combination that the op accepts. Its `valid` has the other strategies.
  std::vector<Discovery> dependent;
};

/// Every axis, list of axes, flag and choice that `op` has, other than those in `fixed`.
KwargValues kwargs_to_sweep(const Operator& op, const std::vector<Shape>& shapes,
                            const Attrs& fixed = {});

/// Repeats the discovery for every combination of `values`, by default those of `kwargs_to_sweep`.
KwargsSweep discover_strategies_with_kwargs_sweep(const Operator& op,
                                                  const std::vector<Shape>& shapes,
                                                  const Attrs& fixed = {}, KwargValues values = {});

/// All the values of an axis, a list of axes, an order, a flag or a choice, for a first operand of
/// this rank. Other kinds have too many, and get none.
std::vector<Attr> all_values(const Attribute& kwarg, int rank);

}  // namespace fusewright::sharding
