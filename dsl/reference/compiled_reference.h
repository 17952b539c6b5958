#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// The reference of one value, compiled once for all sizes of its graph's symbols: for a caller
/// that runs it thousands of times on small tensors. A read outside an input gives NaN, or for an
/// integer the nearest element.
class CompiledReference {
 public:
  /// The graph must be mid-level, and have no control flow.
  explicit CompiledReference(Value result);
  CompiledReference(CompiledReference&& other) noexcept;
  CompiledReference& operator=(CompiledReference&& other) noexcept;
  ~CompiledReference();

  /// The values of the symbols that it reads, in the order in which `run` takes them.
  [[nodiscard]] std::vector<int32_t> arguments(const Dim::Bindings& sizes) const;

  /// Fills `result`, which must have its shape at those sizes, from all the inputs of the graph.
  /// The graph's guards must hold. False if an op refuses the data.
  bool run(std::span<const int32_t> sizes, std::span<const Array> inputs, Array& result) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace fusewright
