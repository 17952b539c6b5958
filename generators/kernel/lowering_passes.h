#pragma once

#include <Halide.h>

#include <fusewright/dsl/processor.h>

namespace fusewright {

/// The passes that every kernel needs after Halide's own.
void add_lowering_passes(Halide::Pipeline pipeline, const Processor& processor);

/// Sets LLVM's options, which it reads from the environment before it first generates code.
void configure_llvm();

/// For a target with asserts: leaves only those that come after lowering, as for an allocation.
void drop_shape_checks(Halide::Pipeline pipeline);

}  // namespace fusewright
