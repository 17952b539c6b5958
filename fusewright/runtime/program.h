// A compiled graph as data: the image that the compiler writes and the executor interprets, both in
// process and in a compiled library. It holds no pointers. A `Program` header is followed by its
// tables, and entries refer to each other by index.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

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

/// A condition on the symbols, checked before anything runs.
struct Guard {
  DimIndex nonnegative;
  Text message;
};

/// An input or an output.
struct Port {
  Text name;
  Table<DimIndex> shape;
  DimIndex bytes;
};

struct Storage {
  enum Place : int32_t { input, output, weights, arena };
  Place place;
  int32_t position;  ///< The port's index, or the `DimIndex` of a byte offset.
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

struct Step {
  enum Kind : int32_t { launch, check, copy };
  Kind kind;
  DimIndex bytes;  ///< What the step writes. It is skipped if that is nothing.
  Table<Variant> variants;
  Table<Complaint> complaints;
  int32_t source;  ///< The storage that a copy reads.
  int32_t target;  ///< The storage that a copy, or a check's faults, go to.
};

struct Program {
  uint64_t weights_layout;  ///< A hash of what lies where in the weights.
  int64_t weights_bytes;
  Table<Text> symbols;
  Table<DimStep> dims;
  Table<Guard> guards;
  Table<Port> inputs, outputs;
  Table<Storage> storage;
  Table<Step> steps;
  DimIndex arena_bytes;
  int32_t most_arguments;  ///< An upper bound on the kernel arguments of all steps together.

  template <typename T>
  std::span<const T> operator[](Table<T> table) const {
    const auto* start = reinterpret_cast<const char*>(this) + table.offset;
    return {reinterpret_cast<const T*>(start), static_cast<size_t>(table.count)};
  }
  [[nodiscard]] const char* text(Text table) const { return (*this)[table].data(); }
};

/// Halide's `argv` calling convention. The kernels know their strides and extents from the scalars,
/// and read only the address from a `halide_buffer_t`.
using KernelEntry = int (*)(void** arguments);

}  // namespace fusewright::runtime
