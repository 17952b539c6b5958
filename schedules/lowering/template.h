// An instance of a device template of generators/gpu/templates: the `Problem` that it is given, as
// constants and functors, and its launches.
#pragma once

#include <Halide.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusewright::gpu {

/// A method of the `Problem`. Its expressions read memory through flat `Load`s.
struct Functor {
  struct Parameter {
    std::string name;
    Halide::Type type = Halide::Int(32);
    /// As `FwLanes` it may have one lane. The fields of a record are the variables `held_field`.
    enum Form : uint8_t { as_scalar, as_lanes, as_record } form = as_scalar;
  };
  enum Result : uint8_t {
    scalar,  ///< The one value.
    lanes,   ///< All values, as `FwLanes`.
    record,  ///< All values, as a record for a parameter of another.
    effect   ///< None: it makes `stores` if the one value is true.
  };

  std::string name;
  std::vector<Parameter> parameters;
  Result result = scalar;
  std::vector<Halide::Expr> values;
  std::vector<Halide::Internal::Stmt> stores;
  std::optional<int> operand;  ///< It is overloaded by a first parameter of `FwTag<operand>`.
};

inline std::string held_field(size_t position) { return "held.v" + std::to_string(position); }

/// How TMA sees an operand: as matrices of `rows` by `columns`, which it copies a box at a time.
struct TensorMap {
  int operand = 0;
  std::string buffer;
  bool rounds_to_tf32 = false;
  Halide::Expr columns, rows, row_bytes;
  int box_columns = 0, box_rows = 0;
};

struct Template {
  struct Buffer {
    Halide::Type type;
    bool written = false;
    Halide::Expr scratch_bytes;  ///< Defined if the host is to allocate it.
  };
  struct Launch {
    std::string routine;  ///< The device function that is called with the problem.
    Halide::Expr blocks;
    int threads = 0;
    int shared_bytes = 0;
    int blocks_per_sm = 1;    ///< That its registers must leave room for.
    bool persistent = false;  ///< No more blocks are started than can be resident.
    int step = 0;             ///< The problem's field of that name.
  };

  std::vector<std::string> declarations;  ///< Constants and types, in C++.
  std::vector<Functor> functors;
  std::map<std::string, Buffer> buffers;
  std::vector<TensorMap> tensor_maps;
  std::vector<Launch> launches;
  std::string instruction;    ///< The matrix instruction of its main loop, if it has one.
  int accumulator_bytes = 0;  ///< Of one thread.
};

/// The name of the buffer for result `position` of `count`, as Halide has it for a kernel's output.
inline std::string result_buffer(size_t position, size_t count) {
  return count == 1 ? "result" : "result." + std::to_string(position);
}

}  // namespace fusewright::gpu
