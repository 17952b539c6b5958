// What the harness tests: a registered op, or any function of arrays.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright::sharding {

/// The keyword argument that picks one of an op's several results.
inline constexpr const char* result_kwarg = "result";

/// What rules can name.
struct Names {
  std::string name;
  std::vector<std::string> operands;  ///< Those that have names of their own.
  std::vector<std::string> results;
  std::vector<Attribute> kwargs;

  [[nodiscard]] std::string operand(size_t position) const;
  [[nodiscard]] const Attribute* find_kwarg(std::string_view kwarg) const;
};

/// Whether some example has operands, from which synthesis can start.
bool has_operands(const OpDef& op);

Names names_of(const OpDef& op);

/// An operator, made ready for operands of given types and for given keyword arguments.
struct Binding {
  std::string refusal;  ///< Why they do not suit it. If that is so, nothing else is set.
  TensorType result;
  /// Bindings with the same number share one compilation. It is set for a refusal too, if other
  /// extents might do.
  std::optional<int> variant;
  /// Fills a result of that type. False if the operator refuses the data.
  std::function<bool(std::span<const Array> operands, Array& result)> run;
  /// Valid values for an operand that does not take all.
  std::function<std::optional<Array>(int operand, Random&)> draw;
  int64_t terms = 0;  ///< Of its largest reduction, if that is known.
  /// Does the compiling that the first `run` would. Any thread may call it.
  std::function<void()> warm_up;
};

/// One use of an operator: fixed shapes, every keyword argument, and the shape of the result.
struct Case : Example {
  Shape output;
  int64_t terms = 0;  ///< As in its binding.
};

struct Operator : Names {
  using Function = std::function<Array(std::span<const Array> operands, const Attrs& kwargs)>;

  /// Floating-point operands become f64 where the op takes that.
  Operator(const OpDef& op) : Operator(op, op.examples) {}
  /// The same from other examples, such as with text that the op's own do not have.
  Operator(const OpDef& op, const std::vector<Example>& examples);
  /// An op by name, where PyTorch's meaning comes first. After `op:` ours does.
  Operator(std::string_view name);
  Operator(const char* name) : Operator(std::string_view(name)) {}
  /// A function refuses operands by throwing. `names` lists its keyword arguments with their
  /// defaults; `examples` give the element types, and are where synthesis starts. An integer
  /// operand is taken to hold positions along the first axis argument, or else along axis 0.
  Operator(Function function, Names names, std::vector<Example> examples = {});

  /// Completes the keyword arguments, and throws if the use is refused.
  [[nodiscard]] Case resolve(Example use) const;
  /// The same, with the element types of the examples.
  [[nodiscard]] Case resolve(const std::vector<Shape>& shapes, const Attrs& kwargs) const;

  const OpDef* def = nullptr;  ///< Null for a function.
  std::vector<Example> examples;
  std::function<Binding(const Example&)> bind;  ///< It needs every keyword argument.
};

/// The result that `use` asks for, in a mid-level graph whose inputs are the operands.
Value apply(Graph& graph, const OpDef& op, const Example& use);

/// The name that finds the operator again: `torch.sum`, `op:sum` or `relu`.
std::string qualified_name(const Operator& op);

bool is_axis(const Attribute& kwarg);

/// For example `dim=1, keepdim=false`. Other arguments are left out at their defaults.
std::string describe(const Names& names, const Attrs& kwargs);
/// For example `[4, 6], [6]; dim=1`.
std::string describe(const Names& names, const Example& use);

}  // namespace fusewright::sharding
