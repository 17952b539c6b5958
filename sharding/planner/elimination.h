#pragma once

#include <vector>

namespace fusewright::sharding {

/// A cost for each combination of the labels of some variables. The last variable varies fastest.
struct Factor {
  std::vector<int> variables;
  std::vector<double> costs;
};

/// A label below `labels[v]` for each variable `v`, such that the sum of the factors is least.
///
/// Variables are eliminated one at a time, which is exact, and fast for graphs that are as nearly
/// chains as models are. Where that would need too large a table, the variable with the most
/// neighbours is given label 0.
std::vector<int> minimise(const std::vector<int>& labels, std::vector<Factor> factors);

}  // namespace fusewright::sharding
