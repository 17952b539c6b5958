// Reads a recurrence or a fold off the update definition of a bare stage.
#pragma once

#include <optional>
#include <string>
#include <variant>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// A stage with one update, in one of two forms:
///
///     fold:        f(i) = first(i);        for each r:  f(i) = next(f(i), i, r)
///     recurrence:  f(i, 0) = first(i, 0);  for t > 0:   f(i, t) = next(f(i, t - 1), i, t)
///
/// A recurrence may also run backwards.
class Update {
 public:
  /// Or why the stage has neither form.
  static std::variant<Update, std::string> of(const Stage& stage);

  /// Of a recurrence, the axis of its steps.
  [[nodiscard]] std::optional<int> time() const { return time_; }
  /// The loops over the steps, innermost first. A recurrence has one, which counts its first step.
  [[nodiscard]] Index extents() const;
  /// The coordinate that a recurrence writes in step `number`.
  [[nodiscard]] Expr time_of(const Expr& number) const;

  [[nodiscard]] Exprs first(const Index& at) const;
  /// The state at `at` after one more step. `step` counts from 0 along each of the `extents`.
  [[nodiscard]] Exprs next(const Exprs& state, const Index& at, const Index& step) const;
  /// The same, but a recurrence ignores `state` in step 0.
  [[nodiscard]] Exprs after(const Exprs& state, const Index& at, const Index& step) const;

 private:
  explicit Update(Halide::Func func) : func_(std::move(func)) {}

  Halide::Func func_;
  std::optional<int> time_;
  int direction_ = 1;
  Expr start_;  // the coordinate of a recurrence's step 0
};

}  // namespace fusewright
