// A compiled graph as data: the image that the compiler writes and the executor interprets, both in
// process and in a compiled library. It holds no pointers. A `Program` header is followed by its
// tables, and entries refer to each other by index.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <fusewright/runtime/distributed/placement.h>

namespace fusewright::runtime {

inline constexpr int max_rank = 12;

/// Where a run of `T` lies in the image.
template <typename T>
struct Table {
  int32_t offset = 0;  ///< In bytes, from the start of the `Program`.
  int32_t count = 0;
};

/// Ends in a NUL.
using Text = Table<char>;

/// An index into `Program::dims`. Every size, offset and condition is one.
using DimIndex = int32_t;

/// Extents are a straight-line program over the symbols: an entry uses only earlier ones.
struct DimStep {
  enum Operation : int64_t { constant, symbol, add, multiply, floor_divide, min, max, broadcast };
  Operation operation;
  int64_t a;  ///< The value, the symbol's index, or the first operand.
  int64_t b;
};

/// A condition on the symbols, checked as soon as they are known.
struct Guard {
  DimIndex nonnegative;
  int32_t symbols;  ///< How many of the program's symbols must be known.
  Text message;
};

/// A tensor, and the entry of `Program::storage` that it lies in.
struct Placed {
  int32_t storage;
  Table<DimIndex> shape;
  DimIndex bytes;
};

/// An input or an output.
struct Port {
  Text name;
  Placed tensor;
};

struct Storage {
  /// A block is memory of the executor's that grows when it must. It holds a tensor whose size is
  /// not known when the call starts, or an output that is handed over as a `View`.
  enum Place : int32_t { input, output, weights, arena, block };
  Place place;
  int32_t position;  ///< The index of the port or the block, or the `DimIndex` of a byte offset.
  DimIndex bytes;
};

/// One compiled form of a step. The first that suits the CPU and the sizes is the one that runs.
struct Variant {
  int32_t isa;
  DimIndex nonnegative;
  int32_t kernel;
  Table<DimIndex> scalars;  ///< The kernel's arguments: these, as int32,
  Table<int32_t> buffers;   ///< then these indices into `Program::storage`.
};

/// The wording for a value that an op refuses: `before` value `between` position `after`.
struct Complaint {
  Text before, between, after;
  Table<DimIndex> shape;  ///< Of the tensor that the position is in.
};

/// What a check kernel writes for each complaint.
struct Fault {
  int64_t position;  ///< Of the first bad element in row-major order, or -1.
  int64_t value;
};

/// Where a region gets the value of one of its symbols.
struct Size {
  enum Kind : int32_t { outer, iteration, extent };
  Kind kind;
  int32_t index;  ///< A `DimIndex` of the enclosing program, or an operand.
  int32_t axis;   ///< Of that operand.
};

/// A program inside a step. It takes the step's operands, and hands over all its outputs.
struct Region {
  Table<uint64_t> program;
  Table<Size> sizes;
};

/// An extent of a step's result that is the next unknown symbol.
struct Definition {
  int32_t result;
  int32_t axis;
};

/// What a branch or a loop needs. Its first operand is the condition.
struct Control {
  Text name;
  Table<Region> regions;
  Table<Placed> operands, results;
  Table<Definition> definitions;
  DimIndex trips;
  int32_t carried;  ///< The operands of a loop that each iteration replaces. They come first.
  Table<int32_t> in_place;  ///< Those of them that the body can update where they lie.
  /// For each result that a loop collects, the output of the body that holds it.
  Table<int32_t> collected;
  int32_t beside;       ///< So many of the next steps are loops that may run at the same time.
  DimIndex trip_flops;  ///< Of one iteration.
};

/// A tensor that goes from one placement to another. Partial ones are f32 or f64.
struct Transfer {
  Placement from, to;
  Table<DimIndex> shape;  ///< Of the whole tensor.
  int32_t element_bytes;
  int32_t source, target;  ///< The storage of this rank's parts.
};

struct Step {
  /// `measure` reads an int64 x, and the next two unknown symbols become max(x, 0) and max(-x, 0).
  /// With `count_runs`, the next one becomes the number of the executor's earlier runs.
  enum Kind : int32_t { launch, check, copy, measure, branch, loop, exchange, count_runs };
  Kind kind;
  DimIndex bytes;  ///< What a kernel or a copy writes. It is skipped if that is nothing.
  Table<Variant> variants;
  Table<Complaint> complaints;
  Table<Control> control;  ///< None or one.
  Table<int32_t> blocks;   ///< The storage in blocks that it is the first to write.
  int32_t source;          ///< The storage that a copy or a measure reads.
  int32_t target;          ///< The storage that a copy, or a check's faults, go to.
  Table<Transfer> transfers;
  int32_t number;  ///< Of an exchange. It is the same on all ranks.
};

/// A tensor whose items are interleaved, as those of [time, batch, features] are. A tile works on a
/// dense copy of its own.
struct Interleaved {
  int32_t storage, copy;
  DimIndex runs;  ///< Each has a part of every item.
  int32_t is_read, is_written;
};

/// The steps from `first` up to `end`, which run on tiles of the batch or of their rows. Usually
/// one tile follows another, and what only they use is at the same address for all. In a parallel
/// loop each thread takes a tile of the batch, and keeps that in its own part of a workspace.
struct TileLoop {
  int32_t first, end;
  Table<DimIndex> sizes;  ///< The scalars that a tile scales down. The first counts the items.
  DimIndex least_items;   ///< Of a tile, for each thread.
  Table<int32_t> sliced;  ///< The storage of which each tile has its own part.
  int32_t workspace;      ///< Its storage, or -1 unless the loop is parallel.
  Table<int32_t> inner;   ///< The storage inside that, at offsets in proportion to the items.
  Table<Interleaved> interleaved;  ///< Their copies are inside it too.
};

/// An output that is the value of an input in the next call. The ports of the states come last.
struct State {
  Table<DimIndex> shape;  ///< Before a call, and without spare room.
  int32_t element_bytes;
  int32_t is_in_place;  ///< Its two ports can be the same memory.
  int32_t axis;         ///< Along which it grows, or -1.
  int32_t length;       ///< The symbol for its extent there.
  int32_t capacity;     ///< The symbol for the extent of its ports there. These symbols come last.
  DimIndex next_length;
};

/// Whose driver runs a program's kernels. With none they run on the CPU.
enum class Vendor : int32_t { none, cuda, rocm };

struct Program {
  uint64_t weights_layout;  ///< A hash of what lies where in the weights.
  int64_t weights_bytes;
  uint64_t identity;  ///< What the programs of all the ranks of one sharded model have in common.
  int32_t rank, world;
  Table<Text> symbols;  ///< Those that are given, then those that steps define, in order.
  Table<DimStep> dims;
  Table<Guard> guards;
  Table<Port> inputs, outputs;
  Table<Storage> storage;
  Table<Step> steps;
  Table<TileLoop> tile_loops;  ///< In the order of their steps, and an outer one first.
  Table<State> states;
  /// For each input, the storage of the output that may have the same address with no copy, or -1.
  Table<int32_t> updated_into;
  int32_t given_symbols;    ///< Those that are known when a call starts.
  int32_t callers_symbols;  ///< The first of those. The others are the states'.
  int32_t blocks;
  DimIndex arena_bytes;
  int32_t max_arguments;  ///< The most that any of its kernels takes.
  /// On a GPU, the start of the arena holds what all checks write, so that one copy reads it.
  int32_t fault_bytes;
  Vendor vendor;
  Text target;  ///< For a GPU, as `--target` spells it.
  /// The checks before this step must have passed when it starts, since it overwrites state.
  int32_t first_overwrite;

  template <typename T>
  std::span<const T> operator[](Table<T> table) const {
    const auto* start = reinterpret_cast<const char*>(this) + table.offset;
    return {reinterpret_cast<const T*>(start), static_cast<size_t>(table.count)};
  }
  [[nodiscard]] const char* text(Text table) const { return (*this)[table].data(); }
  /// The inputs or the outputs, less those of the states.
  [[nodiscard]] std::span<const Port> callers(Table<Port> ports) const {
    return (*this)[ports].first(ports.count - states.count);
  }
  [[nodiscard]] bool hands_over(const Port& output) const {
    return (*this)[storage][output.tensor.storage].place == Storage::block;
  }
};

/// Has the layout of the generated header's `NAME_size`.
struct Extents {
  size_t bytes;
  int64_t rank;
  std::array<int64_t, max_rank> shape;
};

/// Has the layout of the generated header's `NAME_view`.
struct View {
  const void* data;
  Extents size;
};

/// Halide's `argv` calling convention. The kernels know their strides and extents from the scalars,
/// and read only the address from a `halide_buffer_t`. A kernel for a GPU takes its `GpuQueue`
/// first: it is host code that works out the geometry and makes the launches.
using KernelEntry = int (*)(void** arguments);

}  // namespace fusewright::runtime
