// The vocabulary of algorithms. Stages are plain Halide Funcs, and values plain Halide Exprs.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/analysis/access_map.h>
#include <fusewright/dsl/processor.h>
#include <fusewright/dsl/type.h>

namespace fusewright {

using Halide::Expr;

/// One coordinate for each axis, in NumPy's order. `only`, `without`, `with` and `joined` edit it.
using Index = PerAxis<Expr>;
using Body = std::function<Expr(const Index&)>;

/// A Halide Func with its type. Halide lists the innermost axis first; `halide_order` is the one
/// place where NumPy's order is turned round.
class Tensor {
 public:
  Tensor(Halide::Func func, TensorType type, std::string label = {})
      : func_(std::move(func)), type_(std::move(type)), label_(std::move(label)) {}

  Expr operator()(const Index& index) const;
  /// Refuses a Func that is undefined, or has another element type or rank than the tensor.
  void require_own_type() const;

  [[nodiscard]] Halide::Func func() const { return func_; }
  [[nodiscard]] const TensorType& type() const { return type_; }
  [[nodiscard]] DType dtype() const { return type_.dtype; }
  [[nodiscard]] const Shape& shape() const { return type_.shape; }
  [[nodiscard]] int rank() const { return type_.rank(); }
  /// A negative axis counts from the end.
  [[nodiscard]] const Dim& extent(int axis) const { return shape()[normalize_axis(axis, rank())]; }
  /// The model's name for it, for messages.
  [[nodiscard]] const std::string& label() const { return label_; }

 private:
  Halide::Func func_;
  TensorType type_;
  std::string label_;
};

Halide::Type halide_type(DType dtype);
Index halide_order(Index index);

/// A dim computed in i32, as it is when it converts by itself, or in i64.
Expr dim_as(DType dtype, const Dim& dim);

/// The loop variable that every stage uses for axis `axis`.
Halide::Var axis_var(int axis);
/// Those variables for a whole tensor.
Index axis_vars(int rank);

/// The coordinates of element `flat` of `shape`, in row-major order.
Index unravel(Expr flat, const Shape& shape);

/// A stage whose element at `i` is `body(i)`. Its element type is that of the body.
Tensor compute(const std::string& name, const Shape& shape, const Body& body);

/// The most terms that are added one after another in f32. A longer sum is kept in f64.
inline constexpr int max_f32_chain = 4096;

/// A stage that combines `term(i)`, for `i` in `shape`, along `axes`. Its shape lacks those axes.
/// It accumulates in the type of the term. Max and min propagate NaN.
Tensor reduce(const std::string& name, Combiner combiner, const Shape& shape, const Axes& axes,
              const Body& term);
Tensor sum(const std::string& name, const Shape& shape, const Axes& axes, const Body& term);

/// The positions from `first` up to, but not including, `last`.
struct Span {
  Expr first, last;
};

/// A stage whose element at `i` combines `term(i, j)` for each j below `length` that lies in
/// `span(i)`, which may be data. The span must not change along the last axis.
Tensor reduce_spans(const std::string& name, Combiner combiner, const Shape& shape,
                    const Dim& length, const std::function<Span(const Index&)>& span,
                    const std::function<Expr(const Index&, const Expr&)>& term);

/// How a scan runs. `combine` must be associative, so that a GPU can divide a row among threads.
struct Scan {
  std::function<Expr(const Expr& total, const Expr& next)> combine;
  Expr identity;
  int axis = 0;
  bool exclusive = false;  ///< An element's total leaves the element out.
  bool reverse = false;
};

/// A stage of the running totals of `terms`, in their type.
Tensor scan(const std::string& name, const Tensor& terms, const Scan& how);

/// Where a scatter puts each update, and what it does there.
struct Scatter {
  std::function<Index(const Index& update)> target;
  /// Without it, an update overwrites.
  std::function<Expr(const Expr& old, const Expr& update)> merge;
};

/// A stage that is `initial` after each element of `updates` is applied, in row-major order.
Tensor scatter(const std::string& name, const Tensor& initial, const Tensor& updates,
               const Scatter& how);

struct SoftmaxOptions {
  int axis = -1;
  bool zero_if_masked = false;  ///< A row that is all -inf gives zeros, and not NaN.
  /// An attention sink: one more logit for each row, which has a share of the sum but no weight.
  std::optional<Tensor> sink;
};

/// A stage that is the softmax of `logits`, in f32 or f64. Between two products it makes them flash
/// attention, which skips the blocks in which every logit is chosen to be -inf.
Tensor softmax(const std::string& name, const Tensor& logits, const SoftmaxOptions& how = {});

/// Says that the stage `weights` is the softmax of `logits` along `axis`. Between two products, a
/// schedule may then compute it online, as flash attention does. A row that is all -inf must be
/// zeros if `zero_if_masked`, and otherwise NaN.
void declare_softmax(const Tensor& weights, const Tensor& logits, int axis, bool zero_if_masked);

/// Lets a schedule round the operands of the sum of products `sums` so far, whatever the options
/// say.
void allow_precision(const Tensor& sums, Precision precision);

/// Says that the constant stage `table`, of [n, k], is also the transposed rhs of a contraction. It
/// is then read from the weights that are packed for that, at the precision allowed to both.
void declare_tied(const Tensor& table);

/// A stage that lays `parts` end to end along `axis`.
Tensor join(const std::string& name, const std::vector<Tensor>& parts, int axis);

/// `x` read as if it had `shape`, by NumPy's rule. A symbolic extent may be 1 at run time.
Tensor broadcast(const Tensor& x, const Shape& shape);

/// An undefined stage, for an algorithm that needs Halide's update definitions. Wrap it in a Tensor
/// once it is defined.
Halide::Func stage(const std::string& name);

/// A Halide reduction domain whose variable `k` runs over `extents[k]`, the first fastest.
Halide::RDom domain(const std::vector<Expr>& extents);
std::vector<Expr> variables_of(const Halide::RDom& domain);

/// Conditions on extents. They are settled now where they can be, and otherwise at each call.
void require_at_least(const Dim& value, const Dim& least, const std::string& message);
void require_equal(const Dim& a, const Dim& b, const std::string& message);
void require_shape(const Tensor& x, const Shape& shape, const std::string& message);

/// How a check words a failure: `before` value `between` position `after`. The position is followed
/// by the tensor's name, if it has one.
struct Wording {
  std::string before, between, after;
};

/// A condition on data, checked before the op's kernel runs. The first element of `values` for
/// which `valid` is false is reported. If `values` is a slice or another rearrangement of a tensor
/// in memory, the position is the one in that tensor.
void require_each(const Tensor& values, const Body& valid, Wording wording);

}  // namespace fusewright
