#pragma once

#include <HalideRuntime.h>

#include <algorithm>

#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/queue.h>

namespace fusewright::runtime {

/// The sizes and the addresses that a program's kernels are called with.
class Frame {
 public:
  explicit Frame(const Program& program)
      : scalars(program.dims.count),
        buffers(program.storage.count),
        program_(program),
        arguments_(program.max_arguments) {}

  /// False if there was no memory for it.
  explicit operator bool() const { return scalars && buffers && arguments_; }

  void copy_from(const Frame& other) const {
    std::ranges::copy(other.scalars, scalars.data());
    for (int i = 0; i < program_.storage.count; ++i) buffers[i].host = other.buffers[i].host;
  }

  Status launch(const Variant& variant, const KernelEntry* kernels, Queue* queue) const {
    void** next = arguments_.data();
    if (program_.vendor != Vendor::none) *next++ = static_cast<void*>(&queue);
    for (const DimIndex dim : program_[variant.scalars]) *next++ = &scalars[dim];
    for (const int32_t storage : program_[variant.buffers]) *next++ = &buffers[storage];
    return queue->run(kernels[variant.kernel], arguments_.data());
  }

  HeapArray<int32_t> scalars;          ///< By `DimIndex`.
  HeapArray<halide_buffer_t> buffers;  ///< By storage.

 private:
  const Program& program_;
  HeapArray<void*> arguments_;
};

}  // namespace fusewright::runtime
