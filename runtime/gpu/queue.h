#pragma once

#include <cstdint>

#include <fusewright/runtime/gpu/allocator.h>
#include <fusewright/runtime/gpu/driver.h>
#include <fusewright/runtime/gpu/graph_cache.h>
#include <fusewright/runtime/gpu/launch.h>
#include <fusewright/runtime/heap_array.h>
#include <fusewright/runtime/queue.h>

namespace fusewright::runtime {

/// A driver, and the context that was current when it was opened.
struct GpuDevice {
  GpuDriver driver{};
  GpuContext context;
  const char* target = "";  ///< What the kernels were compiled for, for messages.
};

Status open_gpu(Vendor vendor, const char* library, const char* target, GpuDevice& device);

/// One stream of a GPU, for one thread at a time. Only `read`, `write`, `finish` and `release` wait
/// for it.
class GpuQueue final : public Queue {
 public:
  GpuQueue(const GpuDevice& device, void* stream, const GpuAllocator& allocator = {})
      : device_(device), stream_(stream), allocator_(allocator) {}
  GpuQueue(const GpuQueue&) = delete;
  GpuQueue& operator=(const GpuQueue&) = delete;
  ~GpuQueue();

  Status enter() override;
  Status allocate(size_t bytes, Pages& pages) override;
  void release(Pages pages) override;
  Status copy(void* to, const void* from, size_t bytes) override;
  Status read(void* to, const void* from, size_t bytes) override;
  Status write(void* to, const void* from, size_t bytes) override;
  Status run(KernelEntry kernel, void** arguments) override;
  Status run_batch(const Batch& batch) override;
  bool is_captured() override;

  /// Writes into new memory, which the caller must release.
  Status place(const void* from, size_t bytes, Pages& pages);
  Status finish();

  void use_stream(void* stream) { stream_ = stream; }

  /// Images and names are known by their addresses, and must outlive the queue. Each is loaded
  /// once.
  Status load(const void* image, void*& module);
  /// The first `shape.tensor_maps` arguments are each a `TensorMapShape`, and are replaced.
  Status launch(const void* image, const char* name, const LaunchShape& shape, void** arguments);
  /// Memory for one of a kernel's intermediates, valid until the next kernel asks for that `slot`.
  Status scratch(int slot, size_t bytes, void*& memory);

 private:
  struct Loaded {
    const void* key;
    void* handle;
    void* copy = nullptr;  ///< Of an image, for as long as the driver may read it.
  };

  bool capture(const Batch& batch, GraphCache::Entry& entry);
  Status find_kernel(const void* image, const char* name, int shared_bytes, void*& kernel);
  int multiprocessors();
  void free(void* address) const;

  const GpuDevice& device_;
  void* stream_;
  GpuAllocator allocator_;
  GrowingArray<Loaded> modules_;
  GrowingArray<Loaded> kernels_;
  GrowingArray<Pages> scratch_;
  GraphCache graphs_{device_.driver};
  int launches_ = 0;
  int multiprocessors_ = 0;
  void* pinned_ = nullptr;  // for small reads
  bool is_captured_ = false;
  /// A graph of the caller's may use any memory that the queue had when it was captured. So from
  /// then on nothing is freed until the end.
  bool was_captured_ = false;
  GrowingArray<void*> retired_;
};

}  // namespace fusewright::runtime

// What the host code of a GPU kernel calls. Each returns a `Status`.
extern "C" {

/// The `count` words hold the tensor maps' shapes, and then the other arguments: each a pointer, or
/// a narrower number in the low bytes.
int fusewright_gpu_launch(fusewright::runtime::GpuQueue* queue, const void* image, const char* name,
                          const fusewright::runtime::LaunchShape* shape, uint64_t* words,
                          int32_t count);
/// `counted` is how many elements of it are counted in 32 bits.
int fusewright_gpu_scratch(fusewright::runtime::GpuQueue* queue, int32_t slot, int64_t bytes,
                           int64_t counted, void** memory);
}
