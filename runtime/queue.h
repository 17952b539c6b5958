#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include <fusewright/runtime/pages.h>
#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// Where an executor's tensors live and its kernels run, in order. This one is the host, where each
/// request is done when it returns; `GpuQueue` is the other.
class Queue {
 public:
  static Queue& host();

  /// Makes the queue usable from the calling thread.
  virtual Status enter();
  virtual Status allocate(size_t bytes, Pages& pages);
  virtual void release(Pages pages);
  virtual Status copy(void* to, const void* from, size_t bytes);
  /// Copies to the host's memory, once all earlier requests are done.
  virtual Status read(void* to, const void* from, size_t bytes);
  /// Copies from the host's memory, which is free again when this returns.
  virtual Status write(void* to, const void* from, size_t bytes);
  virtual Status run(KernelEntry kernel, void** arguments);

  /// Requests that never wait, and that are the same whenever they have the same `key`.
  struct Batch {
    std::span<const uint64_t> key;
    Status (*submit)(void* context);
    void* context;
    bool is_decoding = false;  ///< Its key is new in every call, though its kernels seldom are.
  };
  /// Submits them, or on a GPU replays a graph of an earlier time that it did.
  virtual Status run_batch(const Batch& batch);
  /// Whether the caller is capturing the queue's stream. Nothing may then wait or allocate.
  virtual bool is_captured();

  /// Makes `pages` hold at least `bytes`, of which the first `kept` stay as they are. Growing at
  /// least doubles them. Nothing changes if memory is exhausted.
  Status reserve(Pages& pages, size_t bytes, size_t kept = 0);

 protected:
  // A virtual destructor would need the C++ runtime's operator delete.
  ~Queue() = default;
};

}  // namespace fusewright::runtime
