#pragma once

#include <optional>
#include <vector>

#include <fusewright/generators/generate.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

/// A program in the compiler's terms: steps over numbered buffers.
struct Plan {
  struct Call {
    KernelSource source;
    std::vector<std::string> symbols;
    Dim nonnegative;
    std::vector<int> buffers;  ///< The inputs, then the outputs.
  };
  struct Buffer {
    runtime::Storage::Place place;
    TensorType type;
    int port = 0;                   ///< Of an input or an output.
    Dim offset;                     ///< In the weights or the arena, once they are laid out.
    std::optional<Array> constant;  ///< A weight is a constant of the graph,
    std::optional<Call> recipe;     ///< or the result of a call on such constants.
  };
  struct Step {
    runtime::Step::Kind kind;
    Dim bytes;
    std::vector<Call> variants;
    std::vector<GeneratedCheck::Complaint> complaints;
    int source = -1;
    int target = -1;

    /// Every buffer that some variant touches.
    [[nodiscard]] std::vector<int> buffers() const;
  };

  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<Guard> guards;
  Dim arena_bytes;
  Knobs knobs;

  /// Those of the steps, and with `recipes` those that run at compile time too.
  [[nodiscard]] std::vector<const KernelSource*> sources(bool recipes) const;
};

/// Schedules each group and gives each stored value a buffer. A kernel writes a graph's output in
/// place, and a view shares its operand's buffer. Offsets are not yet set.
Plan make_plan(const Graph& graph, const Grouping& grouping, const std::vector<Isa>& isas,
               const Config& config);

}  // namespace fusewright
