// ONNX's sequences and optionals. They exist only while a model is imported: the graph has tensors.
#pragma once

#include <map>
#include <optional>
#include <variant>
#include <vector>

#include <fusewright/dsl/control.h>

namespace fusewright::onnx {

/// A tensor that is cut along an axis into runs of `size`, however many there are.
struct Chunks {
  Value whole;
  int axis = 0;
  Dim size;
  bool keeps_axis = true;
};

/// Any number of tensors of one rank, in a form that a loop can carry.
struct Ragged {
  Value elements;  ///< Those of all the tensors, end to end.
  Value shapes;    ///< A row for each tensor, filled up with ones.
  /// For each axis, the extent that all share, if that is known. None until there is a tensor.
  std::optional<std::vector<std::optional<Dim>>> extents;
};

class Sequence {
 public:
  Sequence(Graph& graph, DType dtype, std::variant<Values, Chunks, Ragged> form)
      : graph_(&graph), dtype_(dtype), form_(std::move(form)) {}

  [[nodiscard]] Dim length() const;
  /// A negative position counts from the end.
  [[nodiscard]] Value at(const Dim& position) const;
  /// Refuses a sequence whose length is not a constant.
  [[nodiscard]] Values items() const;
  [[nodiscard]] Ragged ragged() const;

  [[nodiscard]] Sequence appended(Value item) const;
  [[nodiscard]] Value concatenated(int64_t axis, bool new_axis) const;
  [[nodiscard]] DType dtype() const { return dtype_; }

 private:
  Graph* graph_;
  DType dtype_;
  std::variant<Values, Chunks, Ragged> form_;
};

/// Gives each sequence, and each empty optional, a constant to stand for it. So they pass through
/// names, captures and calls as tensors do. An optional that holds something is just that.
class NonTensors {
 public:
  explicit NonTensors(Graph& graph) : graph_(graph) {}

  /// With no sequence, it is an empty optional.
  Value add(std::optional<Sequence> sequence);
  [[nodiscard]] bool contains(Value value) const { return entries_.contains(value); }
  [[nodiscard]] bool is_empty_optional(Value value) const;
  [[nodiscard]] const Sequence& sequence(Value value) const;

 private:
  Graph& graph_;
  std::map<Value, std::optional<Sequence>> entries_;
};

}  // namespace fusewright::onnx
