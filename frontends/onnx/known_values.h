#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include <fusewright/dsl/analysis/symbolic.h>

namespace fusewright::onnx {

/// Ends an import that must begin again with these inputs fixed.
struct MustBind : std::exception {
  explicit MustBind(std::vector<std::string> names) : inputs(std::move(names)) {}
  std::vector<std::string> inputs;
};

/// The same for a symbol of the inputs that can have only one value.
struct MustFix : std::exception {
  MustFix(std::string name, Dim value) : symbol(std::move(name)), size(std::move(value)) {}
  std::string symbol;
  Dim size;
};

/// ONNX computes shapes as tensors. This follows the small tensors of a growing graph, to give
/// their elements back as dims and constants.
class KnownValues {
 public:
  enum class Sign : uint8_t { any, nonnegative };

  /// `bindable` has values for the inputs that may be fixed.
  KnownValues(Graph& graph, const Feed& bindable) : graph_(graph), bindable_(bindable) {}

  /// The elements, if they are whole numbers that depend on nothing but the symbols.
  std::optional<Elements> find(Value value);

  /// An integer value whose elements are known needs none of the nodes that led to it.
  Value folded(Value value);

  /// The elements of an integer scalar or list, by whatever it takes. Small integer inputs that
  /// they depend on get fixed; if they depend on other data, they are measured at run time.
  Shape dims(Value value, Sign sign);

  /// The elements of a value that must be the same in every call. Inputs that it depends on get
  /// fixed.
  Array constant(Value value);
  /// The same, or none if that would take an input which has no value to fix it to.
  std::optional<Array> constant_if_bindable(Value value);
  /// The same if it depends on no input and no symbol, and is little work.
  std::optional<Array> find_constant(Value value);

  /// One element of a list, as a scalar that depends on no more than it must.
  Value element(Value list, int64_t position, int depth = 0);

 private:
  struct Sources {
    std::vector<Value> inputs;
    bool symbols = false;
    bool run_time = false;  ///< A loop's state, or work that is too much for the importer.
  };

  void catch_up();
  /// The results of a node that rounds sizes which were scaled as floats, such as `ceil(h / 2)`.
  [[nodiscard]] std::optional<Elements> rounded_fractions(const Node& node) const;
  [[nodiscard]] std::optional<Elements> lookup(Value value) const;
  [[nodiscard]] Sources sources_of(Value value) const;
  [[noreturn]] void bind(const std::vector<Value>& inputs) const;
  Elements measured(Value value, Sign sign, int depth);

  Graph& graph_;
  const Feed& bindable_;
  size_t seen_ = 0;  // of the graph's nodes
  std::map<Value, Elements> known_;
  std::map<std::pair<Value, Sign>, Elements> measured_;
};

}  // namespace fusewright::onnx
