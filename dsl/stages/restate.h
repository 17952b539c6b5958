// Faster forms of a stage, which compute the same up to the order of roundings.
#pragma once

#include <set>
#include <string>
#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// What an algorithm gave, after its stages were restated.
struct Restated {
  std::vector<Tensor> results;
  std::set<std::string> stored;  ///< Funcs that the new forms need in memory.
  bool changed = false;

  /// Makes everything from stage `first` on read `replacement` in place of `original`.
  void replace(size_t first, const Tensor& original, const Tensor& replacement);
};

/// For each associative stage from `first` on, how many times its axis is best split into chunks.
std::vector<int64_t> choose_chunk_levels(size_t first, bool for_gpu);

/// Replaces each of those by its parallel form. A reduction becomes one for each chunk and one over
/// the chunks. A scan also runs through each chunk again, from the total of those before it.
void split_into_chunks(size_t first, const std::vector<int64_t>& levels, bool for_gpu,
                       Restated& restated);

/// Makes contractions of sums of products that are none as they are written:
///
/// - several factors are regrouped into those that depend on the column and those that do not;
/// - where data chooses the rhs for each row, as in a mixture of experts, the rows are sorted by
/// that
///   choice and multiplied a block at a time (a grouped GEMM).
void restate_products(size_t first, Restated& restated);

}  // namespace fusewright
