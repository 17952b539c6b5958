// What the two forms of the reference need to run a pipeline in this process.
#pragma once

#include <Halide.h>

#include <mutex>

#include <fusewright/dsl/array.h>

namespace fusewright {

/// It shares the elements. That of an empty array has one, which may be read.
Halide::Runtime::Buffer<> buffer_over(const Array& array);

/// Halide's JIT shares one runtime, which is not safe to set up from two threads.
std::mutex& jit_mutex();

}  // namespace fusewright
