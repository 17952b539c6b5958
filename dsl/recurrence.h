// Stages that carry a state of the author's own along an axis. A state is a tuple, and each
// function gives a stage for each of its fields.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <fusewright/dsl/tensor.h>

namespace fusewright {

/// The fields of a tuple.
using Exprs = std::vector<Expr>;
using TupleBody = std::function<Exprs(const Index&)>;

/// state[t] = step(state[t - 1], i), where t is the coordinate of `i` along `axis`.
struct Recurrence {
  int axis = 0;
  /// The state before the first step. Its index has 0 along the axis.
  TupleBody initial;
  std::function<Exprs(const Exprs& state, const Index& i)> step;
  bool reverse = false;  ///< The steps run from the end of the axis.
};

/// The state after each step, for each index in `shape`.
std::vector<Tensor> recurrence(const std::string& name, const Shape& shape, const Recurrence& how);
/// The state after the last step. Its shape lacks the axis.
std::vector<Tensor> fold(const std::string& name, const Shape& shape, const Recurrence& how);

/// Combines two tuples, of which `a` stands for earlier terms than `b`.
struct Reducer {
  /// What the author claims of it. The compiler checks that on samples.
  enum Law : uint8_t {
    none,         ///< The terms are combined one after another.
    associative,  ///< They may be grouped in any way, so a long axis is split into chunks.
    commutative,  ///< They may also be reordered, so neighbours go to the lanes of a vector.
  };
  Exprs identity;
  std::function<Exprs(const Exprs& a, const Exprs& b)> combine;
  Law law = none;
};

/// Combines `term(i)`, for `i` in `shape`, along `axis`. The shape of the result lacks that axis.
std::vector<Tensor> reduce(const std::string& name, const Reducer& reducer, const Shape& shape,
                           int axis, const TupleBody& term);
/// The running results of the same, each of which includes its own term.
std::vector<Tensor> scan(const std::string& name, const Reducer& reducer, const Shape& shape,
                         int axis, const TupleBody& term);

/// Each field of a Func at an index, and each of `tensors` at one.
Exprs fields_of(const Halide::Func& func, const Index& at);
Exprs fields_of(const std::vector<Tensor>& tensors, const Index& at);

}  // namespace fusewright
