#pragma once

#include <Halide.h>

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>
#include <fusewright/dsl/recurrence.h>
#include <fusewright/dsl/tensor.h>

namespace fusewright {

/// What `reduce` made a stage from. Schedules use it to accumulate in another order.
struct Reduction {
  Combiner combiner;
  Tensor terms;
  Axes axes;  ///< Of `terms`, ascending.
  Halide::RDom domain;

  /// The term at `reduced` for the element `at` of the stage.
  [[nodiscard]] Expr term(const Index& at, const Index& reduced) const;
  /// The same at the variables of `domain`.
  [[nodiscard]] Expr term(const Index& at) const { return term(at, variables()); }
  [[nodiscard]] Index variables() const { return halide_order(variables_of(domain)); }
  [[nodiscard]] Shape extents() const { return only(terms.shape(), axes); }
};

/// What `join` made a stage from, less the parts that are always empty.
struct Join {
  struct Part {
    Tensor tensor;
    Dim offset;
  };
  int axis = 0;
  std::vector<Part> parts;
};

/// What `scan` made a stage from.
struct Scanned {
  static constexpr const char* total_value = "total";
  static constexpr const char* next_value = "next";
  Tensor terms;
  Expr combined;  ///< Of the placeholders with those two names.
  Expr identity;
  int axis = 0;
  bool exclusive = false, reverse = false;
};

/// What `scatter` made a stage from.
struct Scattered {
  static constexpr const char* old_value = "old";
  static constexpr const char* update_value = "update";
  Tensor initial, updates;
  std::vector<Tensor> target;  ///< For each axis of the stage, the coordinate of each update.
  Expr merged;  ///< Of the placeholders with those two names. Undefined if updates overwrite.

  [[nodiscard]] Expr merge(const Expr& old, const Expr& update) const;
};

/// What `declare_softmax` said of a stage.
struct SoftmaxOf {
  Tensor logits;
  int axis = 0;
  bool zero_if_masked = false;
  std::optional<Tensor> sink;
};

/// What `reduce` or `scan` made a stage of tuples from, if their reducer is associative.
struct Associative {
  Reducer reducer;  ///< Unlike the author's, it refers to nothing that may have died.
  std::vector<Tensor> terms, results;
  int axis = 0;
  bool is_scan = false;
};

struct Stage {
  std::string name;
  Halide::Func func;
  const Node* owner = nullptr;  ///< Null for a stage that a schedule added.
  size_t position = 0;          ///< Among the stages of its trace.
  TensorType type;
  std::optional<Reduction> reduction;
  std::optional<Reduction> spans;  ///< Of `reduce_spans`. It needs no loop nest of its own.
  std::optional<Join> join;
  std::optional<Scanned> scan;
  std::optional<Scattered> scatter;
  std::optional<SoftmaxOf> softmax;
  std::optional<Associative> associative;
  Precision precision = Precision::f32;  ///< From `allow_precision`.
  bool is_tied = false;                  ///< From `declare_tied`.

  [[nodiscard]] Tensor tensor() const { return {func, type}; }
  /// Whether it has updates that the author or `recurrence` wrote. Its `type` then means nothing.
  [[nodiscard]] bool is_bare() const {
    return func.has_update_definition() && !reduction && !spans && !scatter;
  }
};

struct Check {
  Tensor values;
  Tensor valid;
  Tensor positions;  ///< To report for each element: row-major, in a tensor of `shape`.
  Shape shape;
  Wording wording;
};

/// One run of some algorithms, and what they defined. The functions of tensor.h add to the trace
/// that was made last on this thread. Funcs are mutable, so each schedule needs a fresh trace.
class Trace {
 public:
  /// `outcomes` are for the calls of `when` that cannot be settled now, in order. Without a list
  /// there are no variants, and all those calls outcome false.
  explicit Trace(std::optional<std::vector<bool>> outcomes = std::nullopt);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static Trace& current();
  /// Tells the current trace, if an algorithm is running, that `tensor` is read at a computed
  /// index.
  static void note_indexed(const Tensor& tensor);

  /// Runs a node's algorithm. Halide's errors become ours.
  std::vector<Tensor> run(const Node& node, std::span<const Tensor> operands);

  /// A tensor in memory, dense and row-major: a buffer argument of the pipeline.
  Tensor argument(const TensorType& type, const std::string& label = {});
  /// The same over a buffer whose layout the caller has set.
  Tensor argument(const Halide::Parameter& buffer, const TensorType& type,
                  const std::string& label = {});

  /// Declares such a dense argument again, with other extents. Its reads keep their indices.
  void reshape_argument(const std::string& name, const Shape& shape);

  /// The value of a symbol: an int32 argument of the pipeline, unless it has been bound.
  Expr symbol(const std::string& name);
  void bind(const std::string& name, const Expr& value) { symbol_values_[name] = value; }

  /// Of the results of the two variants that a predicate parts.
  enum class Bits : uint8_t { may_differ, same };

  /// Whether this variant of the kernel may assume `nonnegative >= 0`. If that depends on the
  /// symbols, the kernel is compiled once for each outcome, and the sizes choose at run time. The
  /// code for the outcome false must be right for all sizes.
  bool when(const Dim& nonnegative, Bits bits = Bits::may_differ);
  /// The same, however many predicates came before.
  bool always_specialize(const Dim& nonnegative);
  /// Whether the guards of the running op's graph show that it is never negative.
  [[nodiscard]] bool is_guarded(const Dim& nonnegative) const;
  /// Lets `when` ask so many more, unless an outcome so far was false. The variants that this adds
  /// are then not multiplied by those of the algorithms.
  void allow_predicates(size_t count);
  /// `dim`, with the value of each symbol that is bound to a constant.
  [[nodiscard]] Dim resolved(const Dim& dim) const;

  Stage& add_stage(const std::string& name);
  [[nodiscard]] const Stage* find_stage(const std::string& func_name) const;
  /// Makes the stages from `first` on, and the checks, read `replacement` in place of `original`.
  void redirect(size_t first, const Halide::Func& original, const Tensor& replacement);
  /// The stages from `first` on that `roots` depend on, producers first.
  [[nodiscard]] std::vector<const Stage*> stages_under(size_t first,
                                                       const std::vector<Tensor>& roots) const;
  /// Drops the other stages from `first` on. Those that stay have new addresses.
  void keep_only(size_t first, const std::vector<Tensor>& roots);
  /// A name that depends on this trace alone. Halide's own depend on the history of the process.
  std::string fresh_name(const std::string& hint);

  struct Predicate {
    Dim nonnegative;
    bool outcome;
    Bits bits;
  };
  std::vector<Predicate> predicates;
  /// It never becomes code, so a load whose value is discarded need not be kept in bounds.
  bool is_for_analysis = false;
  std::deque<Stage> stages;  ///< Producers come before their consumers.
  std::vector<Guard> guards;
  std::vector<Check> checks;
  std::vector<Halide::Parameter> buffers;   ///< In the order of the calls of `argument`.
  std::map<std::string, Tensor> arguments;  ///< By the names of those buffers.
  std::vector<std::string> symbols;         ///< Those that are arguments, in order of first use.
  std::map<std::string, Tensor> indexed;  ///< Those of `note_indexed`, by the names of their Funcs.
  bool sums_in_f64 = false;               ///< For the reference, which adds one term after another.

 private:
  Trace* outer_;
  const Node* owner_ = nullptr;
  std::optional<std::vector<bool>> outcomes_;
  std::map<std::string, Expr> symbol_values_;
  std::map<std::string, const Stage*> stages_by_func_;
  int names_ = 0;
  size_t max_predicates_ = 3;  // Each doubles the variants of a kernel.
};

/// Runs the algorithm of each node that `value` needs on the tensors of its producers. `source`
/// gives those of inputs and constants, in the order of the graph.
Tensor trace_value(Trace& trace, Value value, const std::function<Tensor(Value)>& source);

/// Ties a buffer's mins, extents and strides to a dense, row-major `shape`.
void lay_out_densely(Halide::Parameter buffer, const Shape& shape);

/// The name of the pipeline argument for entry `position` of `Trace::symbols`.
std::string symbol_argument(size_t position);

/// The cause that a Halide error gives, on one line.
std::string cause_of(const Halide::Error& error);
std::string cause_of(std::string_view message);

}  // namespace fusewright
