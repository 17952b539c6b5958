// What the two forms of the reference need to run a pipeline in this process.
#pragma once

#include <Halide.h>

#include <mutex>

#include <fusewright/dsl/array.h>

namespace fusewright {

/// It shares the elements. That of an empty array has one, which may be read.
Halide::Runtime::Buffer<> buffer_over(const Array& array);

/// Compiles in the type and the shape of each buffer that is bound to a parameter of `output`'s
/// pipeline. LLVM then drops the checks that hold before it spends any time on them.
void specialize_to_bound_buffers(Halide::Func& output);

/// Halide's JIT shares one runtime, which is not safe to set up from two threads.
std::mutex& jit_mutex();

}  // namespace fusewright
