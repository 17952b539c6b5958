#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/dsl/processor.h>
#include <fusewright/runtime/gpu/queue.h>

namespace fusewright::gpu {

/// A GPU that this process uses, with numbered buffers on it.
class DeviceMemory {
 public:
  explicit DeviceMemory(const Gpu& gpu);
  /// Other buffers on the device of `first`, which must outlive them.
  DeviceMemory(const DeviceMemory& first, void* stream, const runtime::GpuAllocator& allocator)
      : device_(first.device_), queue_(device_, stream, allocator) {}
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;
  ~DeviceMemory();

  runtime::GpuQueue& queue() { return queue_; }

  /// Buffer `number`, of exactly that size, so that the emulator sees any access past its end.
  void* room(size_t number, size_t bytes);
  /// The same, holding `array`.
  void* upload(size_t number, const Array& array);

 private:
  std::string target_;
  runtime::GpuDevice device_;
  runtime::GpuQueue queue_{device_, nullptr};
  std::vector<runtime::Pages> buffers_;
};

}  // namespace fusewright::gpu
