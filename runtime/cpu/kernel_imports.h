// The services that generated kernels call. Kernels are compiled without Halide's runtime, and
// their references to `halide_X` are bound to `fusewright_X` (see kernel_imports.txt), so they
// share no symbol and no state with any other Halide pipeline in the process.
#pragma once

#include <cstddef>
#include <cstdint>

#include <fusewright/runtime/cpu/thread_pool.h>

extern "C" {

int fusewright_do_par_for(void* user_context, fusewright::runtime::Task task, int first, int count,
                          uint8_t* closure);

int fusewright_thread_count();

/// Scratch memory inside a kernel. Each thread keeps the blocks that it frees, so a kernel that
/// runs again at the same sizes allocates nothing. Null when memory is exhausted.
void* fusewright_malloc(void* user_context, size_t bytes);
void fusewright_free(void* user_context, void* memory);

/// The statuses that a kernel returns when it cannot have its scratch memory.
int fusewright_error_out_of_memory(void* user_context);
int fusewright_error_buffer_allocation_too_large(void* user_context, const char* name,
                                                 uint64_t bytes, uint64_t limit);
}
