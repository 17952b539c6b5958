// A fused operation, described as data.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/dsl/processor.h>
#include <fusewright/fusion/group.h>
#include <fusewright/schedules/config.h>

namespace fusewright {

struct FusionIr {
  struct Variable {
    /// A temporary has scratch memory of its own. A value in a register is computed where it is
    /// used.
    enum Location : uint8_t { input, output, temporary, in_register };
    std::string name;
    TensorType type;
    Location location = in_register;
    int node = 0;    ///< The id, in the original graph, of the node that makes it,
    int result = 0;  ///< and which of its results it is.
  };
  struct Operation {
    std::string op;
    int node = 0;                        ///< Its id in the original graph.
    std::vector<int> operands, results;  ///< Positions in `variables`.
    Attrs attrs;
    bool shared = false;  ///< Other kernels compute it too, and so do not need it from this one.
  };
  struct MemoryLayout {
    std::string tensor_layout = "row-major";  ///< Of the inputs and outputs.
    int64_t shared_bytes = 0;                 ///< Of a GPU block.
    int64_t register_bytes = 0;               ///< Of the accumulators.
    int64_t scratch_bytes = 0;                ///< For each thread.
  };
  struct Compute {
    int64_t blocks = 1;  ///< On a CPU, the tasks of the parallel loop.
    int64_t threads_per_block = 1;
    int64_t shared_bytes = 0;
    bool atomics = false;
  };

  std::vector<Variable> variables;
  std::vector<Operation> operations;  ///< In the order in which they are defined.
  MemoryLayout memory;
  Compute compute;

  /// Each pair of positions in `operations` of which the second reads the first.
  [[nodiscard]] std::vector<std::pair<int, int>> dataflow() const;
};

struct KernelSpec {
  Processor processor;
  int launches = 1;
  Knobs knobs;            ///< The schedule's choices,
  Config config;          ///< and those of which it did not take the first value.
  std::string loop_nest;  ///< As Halide prints it, or the launches of a template.
  std::string
      instruction;  ///< The dot-product or matrix instruction of its main loop, if it has one.
  Precision precision = Precision::f32;
  std::vector<std::string> notes;  ///< Why it missed a faster schedule.
};

struct FusedOperation {
  std::string name;
  std::string pattern;
  int score = 0;
  std::vector<std::string> constituents;  ///< Under the model's names.
  FusionIr ir;
  KernelSpec kernel;
};

/// Unique in its graph.
std::string name_of(const Group& group);

/// All but what the schedule decides. `shared` has the nodes that are in several groups.
FusedOperation describe(const Group& group, const std::set<const Node*>& shared = {});

/// Schedules the group for `processor`, and reads the rest off the result. The figures are for
/// symbols of `typical_extent`.
void add_schedule(FusedOperation& fused, const Group& group, const Processor& processor,
                  const Config& config = {}, Precision precision = Precision::f32);

/// The loops of a group at these sizes, as Halide prints them.
std::string loop_nest_of(const Group& group, const Processor& processor, const Config& config,
                         const Dim::Bindings& sizes);

/// The nodes that are in more than one of `groups`.
std::set<const Node*> shared_nodes(const std::vector<Group>& groups);

/// Stable text: the IR, the figures, the knobs and the loop nest.
std::string to_string(const FusedOperation& fused);

}  // namespace fusewright
