#pragma once

#include <cstdint>

#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/pages.h>
#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

struct halide_buffer_t;

namespace fusewright::runtime {

/// What all threads share, and none changes.
struct Executable {
  const Program* program;
  const KernelEntry* kernels;
  const void* weights;
};

/// Runs an executable, for one thread at a time. It keeps the arena and the plan for the last
/// sizes, so a call at sizes no larger than earlier ones allocates nothing. A call that fails
/// leaves it usable.
class Executor {
 public:
  explicit Executor(const Executable& executable);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  ~Executor();

  /// `symbols`, `inputs` and `outputs` follow the order of the program's tables.
  Status run(const int64_t* symbols, const void* const* inputs, void* const* outputs);

 private:
  struct Launch {
    KernelEntry entry;
    void** arguments;
  };

  Status plan(const int64_t* symbols);
  Status choose_variants();
  Status bind(const void* const* inputs, void* const* outputs);
  Status report_faults(const Step& step);

  Executable executable_;
  const Program& program_;
  bool planned_ = false;
  Pages arena_;
  HeapArray<int64_t> symbols_;
  HeapArray<int64_t> dims_;
  HeapArray<int32_t> scalars_;  // dims_ again, as kernels take them
  HeapArray<halide_buffer_t> buffers_;
  HeapArray<Launch> launches_;
  HeapArray<void*> arguments_;
};

}  // namespace fusewright::runtime
