// What the ops that index by data have in common. A negative id counts from the end.
#pragma once

#include <fusewright/dsl/op.h>

namespace fusewright {

void require_ids(const Tensor& ids);

Expr in_range(const Expr& id, const Expr& rows);

/// Makes a call fail on an id that is no position along `axis` of `table`.
void check_ids(const Tensor& ids, const Tensor& table, int axis);

/// The same where the last axis of `ids` holds one coordinate for each of `axes`.
void check_coordinates(const Tensor& ids, const Tensor& table, const Axes& axes);

/// The row that a valid id names. Any other id still gives a row of the table.
Expr row_of(const Expr& id, const Dim& rows);

/// `gather_elements` and `scatter_elements` for ids that an op has computed itself. A check would
/// cost a pass over them, and on a GPU a wait. They are ops of their own because the attributes
/// of an op are part of the key of every stored tuning record that has it.
Value gather_in_bounds(Value data, Value ids, int axis = 0);
Value scatter_in_bounds(Value data, Value ids, Value updates, int axis = 0);

/// The attribute of a lookup that says what an id out of range gives.
struct IdPolicy {
  std::string bad_ids = "error";
  void attributes(Attributes& a) { a.choice("bad_ids", bad_ids, {"error", "zeros", "clamp"}); }

  /// Checks the ids, or else that the table has a row to read in their place.
  void enforce(const Tensor& ids, const Tensor& table, int axis) const;
  /// `read` of the row that `id` names, or what stands in for that.
  [[nodiscard]] Expr look_up(const Expr& id, const Dim& rows,
                             const std::function<Expr(const Expr& row)>& read) const;
  /// `ids` as rows of one rank's run of `table`. Those of other ranks are out of its range, so a
  /// lookup that gives zeros for them is this rank's part of a sum.
  [[nodiscard]] Value shifted(Value ids, const Shard& table, int axis) const;
};

/// The axes of `data`, after its first `batch_dims`, that the last axis of `ids` has coordinates
/// for.
Axes indexed_axes(const TensorType& data, const TensorType& ids, int64_t batch_dims = 0);

/// Refuses `ids` unless it has the rank of `data`, and is no larger except along `axis`.
void require_along_axis(const Tensor& ids, const Tensor& data, int axis);

/// Ids of which element `i` is below `limits[i % limits.size()]`, and fits its type.
Array draw_ids(const TensorType& type, const Shape& limits, Random& random);

}  // namespace fusewright
