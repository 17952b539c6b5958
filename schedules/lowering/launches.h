// A pipeline under a GPU schedule, as launches that are ready to be printed. Halide lowers it as it
// would for a CPU, and what its own GPU back ends then do is done here, for both vendors at once.
#pragma once

#include <Halide.h>

#include <cstdint>
#include <string>
#include <vector>

#include <fusewright/dsl/processor.h>

namespace fusewright::gpu {

// What the body of a launch has beyond the IR of a CPU pipeline: three variables, and extern calls.
inline constexpr const char* block_variable = "fw_block";
inline constexpr const char* thread_variable = "fw_thread";
/// The block that really runs, and acts as one `block_variable` after another.
inline constexpr const char* resident_variable = "fw_resident";
inline constexpr const char* barrier_call = "fw_barrier";
/// (value, lane): the value of that thread of the warp.
inline constexpr const char* shuffle_call = "fw_shuffle";

struct Parameter {
  std::string name;
  Halide::Type type;  ///< Of the elements, for a buffer.
  bool read = false, written = false;

  [[nodiscard]] bool is_buffer() const { return read || written; }
};

struct Launch {
  /// What one thread of one block does. Its allocations have constant sizes: those in
  /// `MemoryType::GPUShared` are the block's, and the others the thread's.
  Halide::Internal::Stmt body;
  Halide::Expr blocks;
  int max_resident = INT32_MAX;  ///< No more blocks may be started. Fewer always may.
  int threads = 1;
  std::vector<Parameter> parameters;
  int64_t shared_bytes = 0;
  int64_t register_bytes = 0;
  bool cooperative = false;  ///< Otherwise threads may run in any grouping and order.
};

/// Its expressions read only the pipeline's scalar arguments and the variables of the loops.
struct HostStep {
  enum Kind : uint8_t { launch, allocate, loop };
  Kind kind;
  int which = 0;     ///< Of the launches.
  std::string name;  ///< Of the memory on the device, or of the loop's variable.
  Halide::Expr first;
  Halide::Expr extent;  ///< In bytes, for memory.
  std::vector<HostStep> body;
  Halide::Expr counted =
      Halide::Expr(int64_t{0});  ///< The elements of the memory that 32-bit loops run over.
};

struct Launches {
  std::vector<Launch> all;
  std::vector<HostStep> steps;
  std::vector<Halide::Internal::LoweredArgument> arguments;  ///< The inputs, then the outputs.
};

/// `gpu_threads` outside any `gpu_blocks` gets blocks of its own, and what has neither runs in one
/// thread, so any schedule is right. This changes the schedule: a pipeline can be lowered once.
Launches lower_launches(Halide::Pipeline pipeline, const std::vector<Halide::Argument>& arguments,
                        const Gpu& gpu);

}  // namespace fusewright::gpu
