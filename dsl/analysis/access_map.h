#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>
#include <fusewright/dsl/type.h>

namespace fusewright {

enum class Combiner : uint8_t { sum, product, max, min };

/// What one axis of an operand is indexed by.
struct AxisAccess {
  enum Kind : uint8_t {
    output,     ///< An axis of the result, unchanged.
    reduced,    ///< The variable of a reduction, unchanged.
    window,     ///< Arithmetic on both.
    reindexed,  ///< Other arithmetic: an offset, a stride, a split or a merge.
    constant,
    data,    ///< The value of another tensor.
    opaque,  ///< It is read by a stage with updates of its own.
  };
  Kind kind = opaque;
  Axes axes;                          ///< The axes of the result that the index depends on.
  Combiner combiner = Combiner::sum;  ///< Of `reduced` and `window`.

  bool operator==(const AxisAccess&) const = default;
};

/// One place where a result reads an operand.
struct Access {
  int result = 0;
  int operand = 0;
  std::vector<AxisAccess> axes;
  bool one_to_one = false;  ///< Each element of the result reads the element in the same place.
  bool repeats = false;     ///< Many elements of the result read the same element.
};

/// The loop structure that an algorithm has, which picks its default schedule and how it fuses.
enum class Family : uint8_t {
  elementwise,
  reindex,
  gather,  ///< Reads at indices that are data.
  join,    ///< Lays tensors end to end.
  reduction,
  contraction,  ///< A sum of products in which one factor is shared by all rows.
  recurrence,   ///< Carries a state from each step to the next.
  opaque,       ///< Could not be classified: slow, never wrong.
};

/// A shape, and the axes along which each of its rows runs.
struct Rows {
  Shape shape;
  Axes axes;
  bool operator==(const Rows&) const = default;
};

/// How an op reads its operands, as derived from its algorithm.
struct AccessMap {
  Family family = Family::opaque;
  std::vector<Access> accesses;
  int cost = 0;  ///< Arithmetic operations for one element or term, not counting indexing.
  Dim terms;     ///< Of its largest reduction; or without one, the elements of its first result.
  std::optional<Rows> rows;  ///< What its reductions run over, if that is the same for all.
  Precision precision = Precision::f32;  ///< The least that its algorithm allows for any product.
  /// It is one product over one axis, whose rows and columns are the result's last two axes.
  bool multiplies_matrices = false;
  /// The axes of symbolic extent along which a slice of the results is what the op makes of the
  /// same slice of its operands.
  Axes batchwise;
  std::string note;  ///< Why its default schedule is slow, if it is.

  [[nodiscard]] bool has(AxisAccess::Kind kind) const;
};

const char* name_of(Combiner combiner);
const char* name_of(Family family);

/// For example `contraction: #0[i0, sum] #1[sum, i1]`.
std::string to_string(const AccessMap& map);

}  // namespace fusewright
