#pragma once

#include <HalideRuntime.h>

#include <fusewright/runtime/executable.h>
#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/queue.h>

namespace fusewright::runtime {

class Exchange;
class RegionRunner;

/// What one thread needs to run a program's steps: the sizes and the addresses that its kernels are
/// called with, and a runner for each branch or loop.
class Frame {
 public:
  Frame(const Executable& executable, Queue& queue, Exchange* exchange = nullptr);
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;
  ~Frame();

  /// False if there was no memory for it.
  explicit operator bool() const { return scalars && buffers && arguments_ && runners_; }

  /// Takes the sizes and the addresses of `other`.
  void copy_from(const Frame& other) const;

  [[nodiscard]] View view_of(const Placed& tensor, const int64_t* dims) const;

  [[nodiscard]] Status launch(const Variant& variant) const;

  /// It is made when it is first needed. Null if there is no memory for it.
  [[nodiscard]] RegionRunner* runner_of(int step) const;

  HeapArray<int32_t> scalars;          ///< By `DimIndex`.
  HeapArray<halide_buffer_t> buffers;  ///< By storage.

 private:
  const Executable& executable_;
  const Program& program_;
  Queue& queue_;
  Exchange* exchange_;
  HeapArray<void*> arguments_;
  HeapArray<RegionRunner*> runners_;  // by step
};

}  // namespace fusewright::runtime
