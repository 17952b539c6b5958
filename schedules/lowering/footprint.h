#pragma once

#include <Halide.h>

#include <cstdint>
#include <string>

#include <fusewright/dsl/processor.h>
#include <fusewright/schedules/lowering/template.h>

namespace fusewright::ir {

/// The most that a scheduled pipeline needs at one time, read off its lowered loops. Its sizes must
/// be constants.
struct Footprint {
  int64_t tasks = 1;    ///< The most iterations of a parallel loop, or blocks of a launch.
  int64_t threads = 1;  ///< Of a GPU's block.
  int64_t shared_bytes = 0;
  int launches = 1;
  int64_t register_bytes = 0;  ///< Of the stages that are read and written only at fixed places.
  int64_t scratch_bytes = 0;   ///< Of the others, for one thread, where their size is fixed.
  bool atomics = false;
};
/// For a GPU, nothing can be done with the pipeline afterwards.
Footprint footprint_of(const Halide::Func& output, const Processor& processor);
std::string loop_nest_of(const Halide::Func& output);

Footprint footprint_of(const gpu::Template& instance);
/// Its launches, and the constants that it is instantiated with.
std::string loop_nest_of(const gpu::Template& instance);

}  // namespace fusewright::ir
