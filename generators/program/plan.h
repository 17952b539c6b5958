#pragma once

#include <map>
#include <optional>
#include <vector>

#include <fusewright/dsl/signature.h>
#include <fusewright/generators/kernel/generate.h>
#include <fusewright/generators/program/work.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

/// A program in the compiler's terms: steps over numbered buffers.
struct Plan {
  struct Call {
    KernelSource source;
    std::vector<std::string> symbols;
    Dim nonnegative;
    std::vector<int> buffers;  ///< The inputs, then the outputs.
    std::optional<Dim> rows;   ///< The value of `Kernel::rows_symbol`, outside any tile.
    Shape decisive;            ///< As in `GeneratedKernel`.
  };
  struct Buffer {
    runtime::Storage::Place place;
    TensorType type;
    int position = -1;              ///< Of its port; or of its block, once that is chosen.
    Dim offset;                     ///< In the weights or the arena, once they are laid out.
    std::optional<Array> constant;  ///< A weight is a constant of the graph,
    std::optional<Call> prepack;    ///< or the result of a call on such constants.
  };
  /// How a step runs on a slice of a batch.
  struct Slicing {
    int least_items = 1;
    std::map<int, Dim> interleaved;  ///< By buffer: the `runs` of a `runtime::Interleaved`.
  };
  using Batches = std::map<std::string, Slicing>;  ///< By the symbol that counts the items.
  struct Step {
    runtime::Step::Kind kind;
    Dim bytes;
    std::vector<Call> variants;
    std::vector<GeneratedCheck::Complaint> complaints;
    int source = -1;
    int target = -1;
    std::vector<int> blocks;  ///< The buffers in blocks that it is the first to write.

    const Node* control = nullptr;  ///< It points into the graph that was planned.
    std::vector<int> operands;      ///< Of that node.
    std::vector<int> results;       ///< Of that node, or of a launch.
    std::vector<Plan> regions;
    std::vector<int> in_place;      ///< As in `runtime::Control`.
    std::vector<int> collected;     ///< So too.
    int beside = 0;                 ///< So too.
    const Node* updater = nullptr;  ///< Of a copy: the op that then updates it in place.
    Work work;
    Batches batches;
    std::optional<Dim> rows;        ///< Their number, if it can run on tiles of its rows.
    std::set<int> sliced;           ///< The buffers that have those rows.
    std::vector<int> overwritable;  ///< The buffers whose memory its one result may take.

    /// Whether it is a loop that makes all its trips, only runs kernels, and changes nothing of the
    /// executor's. It can then run on any thread.
    [[nodiscard]] bool is_plain_loop() const;
    /// Every buffer that some variant touches.
    [[nodiscard]] std::vector<int> buffers() const;
    void rename_buffers(const std::function<int(int)>& renamed);
  };

  /// As `runtime::Interleaved`.
  struct Interleaved {
    int buffer;
    Dim runs;
    bool is_read, is_written;
    int copy = -1;  ///< Once the arena is laid out.
  };
  /// As `runtime::TileLoop`.
  struct TileLoop {
    enum Kind : uint8_t { parallel, batch, rows };  ///< In the order in which they nest.
    Kind kind;
    int first, end;
    Dim extent;  ///< The number of rows, or the symbol for the batch.
    Dim least_items;
    std::vector<int> outer;   ///< The buffers that it shares with the caller or with other steps.
    std::vector<int> sliced;  ///< Those of them of which each tile has its own part.
    int workspace = -1;       ///< Of a parallel loop, once the arena is laid out.
    std::vector<int> inner;   ///< The buffers that lie there.
    std::vector<Interleaved> interleaved;
  };

  Signature signature;
  std::optional<Gpu> gpu;
  std::vector<std::string> defined_symbols;  ///< In the order of the steps that define them.
  std::vector<Buffer> buffers;               ///< The first are the inputs, then the outputs.
  std::vector<Step> steps;
  std::vector<TileLoop> tile_loops;
  std::vector<Guard> guards;
  std::vector<bool> states_in_place;  ///< Whether a state's input and output share their memory.
  int first_overwrite = 0;            ///< As in `runtime::Program`.
  Dim arena_bytes;
  int fault_bytes = 0;  ///< As in `runtime::Program`.
  int blocks = 0;
  std::string literals;  ///< The constants that its kernels have in their code.
  Knobs knobs;
};

/// Schedules each group and gives each stored value a buffer. A kernel writes a graph's output in
/// place, and a view shares its operand's buffer. Offsets are not yet set.
Plan make_plan(const Graph& graph, const Grouping& grouping, KernelGenerator& generator);

/// Whether the step has a buffer whose size or address is not known when a call starts.
bool has_blocks(const Plan& plan, const Plan::Step& step);

/// For each buffer, the first and the last step that touches it.
using Uses = std::map<int, std::pair<int, int>>;
Uses first_and_last_uses(const Plan& plan);

/// `plan` and the plans of all regions in it.
std::vector<Plan*> with_regions(Plan& plan);

/// Those of the steps, and with `prepacks` those that run at compile time too.
std::vector<const KernelSource*> sources_of(Plan& plan, bool prepacks);

}  // namespace fusewright
