#include <fusewright/runtime/gpu/queue.h>

#include <elf.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cinttypes>
#include <cstdlib>
#include <cstring>
#include <utility>

#include <fusewright/runtime/gpu/limits.h>

namespace fusewright::runtime {
namespace {

// Enough to fill any GPU many times over, and within HIP's limit of 2^32 threads in a grid.
constexpr int max_blocks = 1 << 20;

/// Up to ROCm 6.2, HIP reopens the file that an image is mapped from, and fails if that is gone or
/// its path has a space. It does not copy an image that is on the heap. Null if it is no ELF.
void* copy_of_elf(const void* image) {
  if (std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) != 0) return nullptr;
  Elf64_Ehdr header;
  std::memcpy(&header, image, sizeof header);
  const size_t bytes = header.e_shoff + size_t{header.e_shnum} * header.e_shentsize;
  void* copy = std::malloc(bytes);
  return copy == nullptr ? nullptr : std::memcpy(copy, image, bytes);
}

Status refuse_image(const GpuDevice& device, int code) {
  const GpuDriver& driver = device.driver;
  const Status status = driver.check(code, "load a kernel");
  // An invalid image, none for this GPU, bad PTX, an invalid source, and a failure to link.
  constexpr std::array mismatches{200, 209, 218, 300, 303};
  constexpr int ptx_too_new = 222;
  if (code == ptx_too_new) append_error(": the driver is older than the compiler");
  if (std::ranges::count(mismatches, code) == 0) return status;
  std::array<char, 256> name{};
  driver.device_name(name.data(), name.size() - 1, device.context.device);
  append_error(
      ": it was compiled for %s, and the device is \"%s\"; compile for the architecture "
      "that %s shows",
      device.target, name.data(),
      driver.vendor == Vendor::cuda ? "nvidia-smi --query-gpu=compute_cap" : "rocminfo");
  // A cubin of a later major version than the driver's is an invalid image too.
  if (int version = 0; driver.vendor == Vendor::cuda && driver.cuda_version(&version) == 0) {
    append_error(", with nvcc %d or older", version / 1000);
  }
  return Status::wrong_gpu;
}

struct alignas(64) TensorMap {
  std::array<uint64_t, 16> opaque;
};

Status encode(const GpuDriver& driver, const TensorMapShape& shape, TensorMap& map) {
  if (driver.encode_tensor_map == nullptr)
    return fail(Status::no_gpu, "TMA needs a driver for CUDA 12");
  constexpr int promote_128_bytes = 2;
  const uint64_t span = shape.box_columns * (shape.type == TensorMapShape::u16 ? 2 : 4);
  // An empty matrix is never read, but CUDA refuses to describe one.
  const std::array<uint64_t, 4> extents{std::max<uint64_t>(shape.columns, 1),
                                        std::max<uint64_t>(shape.rows, 1), 1 << 26, 1 << 9};
  const std::array<uint64_t, 3> strides{std::max<uint64_t>(shape.row_bytes, 16), 16, 1 << 30};
  const std::array<uint32_t, 4> box{static_cast<uint32_t>(shape.box_columns),
                                    static_cast<uint32_t>(shape.box_rows), 1, 1};
  const std::array<uint32_t, 4> steps{1, 1, 1, 1};
  return driver.check(driver.encode_tensor_map(&map, static_cast<int>(shape.type), 4,
                                               std::bit_cast<void*>(shape.base), extents.data(),
                                               strides.data(), box.data(), steps.data(), 0,
                                               std::countr_zero(span / 16), promote_128_bytes, 0),
                      "describe a tensor for TMA");
}

/// `CUlaunchConfig`, with the one attribute that allows programmatic dependent launch.
struct DependentLaunch {
  struct Attribute {
    int id = 6;
    alignas(8) std::array<int, 16> value{1};
  };
  std::array<unsigned, 3> grid, block;
  unsigned shared_bytes;
  void* stream;
  const Attribute* attributes;
  unsigned count = 1;
};

}  // namespace

Status open_gpu(Vendor vendor, const char* library, const char* target, GpuDevice& device) {
  device.target = target;
  const Status status = load_gpu_driver(vendor, library, device.driver);
  return status == Status::ok ? current_gpu_context(device.driver, {}, device.context) : status;
}

GpuQueue::~GpuQueue() {
  for (const Pages& pages : scratch_) release(pages);
  if (modules_.size() == 0 && retired_.size() == 0 && pinned_ == nullptr && launches_ == 0) return;
  const InGpuContext own(device_.driver, device_.context);
  device_.driver.synchronize(stream_);
  graphs_.close();
  for (void* memory : retired_) free(memory);
  if (pinned_ != nullptr) device_.driver.free_pinned(pinned_);
  for (const Loaded& module : modules_) {
    device_.driver.unload_module(module.handle);
    std::free(module.copy);
  }
}

Status GpuQueue::enter() {
  is_captured_ = false;
  GpuContext current;
  const Status status = current_gpu_context(device_.driver, device_.context, current);
  if (status != Status::ok || current == device_.context) return status;
  return fail(Status::bad_argument,
              "the model was opened in a context of GPU %d, but this thread is in another, of GPU "
              "%d; call %s first",
              device_.context.device, current.device,
              device_.driver.vendor == Vendor::cuda ? "cuCtxSetCurrent" : "hipSetDevice");
}

Status GpuQueue::allocate(size_t bytes, Pages& pages) {
  if (is_captured_) {
    return fail(Status::bad_argument,
                "the call needs more memory while its stream is captured; run it once at these "
                "sizes first");
  }
  pages = {nullptr, std::max<size_t>(bytes, 1)};
  if (allocator_.allocate != nullptr) {
    pages.data = allocator_.allocate(allocator_.pool, pages.bytes, stream_);
    if (pages.data != nullptr) return Status::ok;
    pages = {};
    return fail(Status::out_of_memory, "the GPU's allocator has no room for %zu bytes", bytes);
  }
  const int code = device_.driver.allocate(&pages.data, pages.bytes);
  const Status status = device_.driver.check(code, "allocate");
  if (status == Status::ok) return status;
  append_error(", asked for %zu bytes", bytes);
  pages = {};
  return status;
}

void GpuQueue::release(Pages pages) {
  if (pages.data == nullptr) return;
  const InGpuContext own(device_.driver, device_.context);
  device_.driver.synchronize(stream_);
  graphs_.clear();
  if (was_captured_) return static_cast<void>(retired_.append(pages.data));
  free(pages.data);
}

void GpuQueue::free(void* address) const {
  if (allocator_.allocate != nullptr) return allocator_.free(allocator_.pool, address);
  device_.driver.free(address);
}

Status GpuQueue::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return Status::ok;
  ++launches_;
  return device_.driver.check(device_.driver.copy(to, from, bytes, stream_), "copy a tensor");
}

Status GpuQueue::read(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return Status::ok;
  // A copy to pageable memory has a wait of its own inside the driver.
  constexpr size_t pinned_bytes = 4096;
  const GpuDriver& driver = device_.driver;
  if (pinned_ == nullptr && driver.allocate_pinned != nullptr && driver.free_pinned != nullptr &&
      driver.allocate_pinned(&pinned_, pinned_bytes, 0) != 0) {
    pinned_ = nullptr;
  }
  void* const landing = pinned_ != nullptr && bytes <= pinned_bytes ? pinned_ : to;
  const int code = driver.download(landing, from, bytes, stream_);
  const Status status = code == 0 ? finish() : driver.check(code, "copy to the host");
  if (status == Status::ok && landing != to) std::memcpy(to, landing, bytes);
  return status;
}

Status GpuQueue::write(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return Status::ok;
  const int code = device_.driver.upload(to, from, bytes, stream_);
  return code == 0 ? finish() : device_.driver.check(code, "copy from the host");
}

Status GpuQueue::place(const void* from, size_t bytes, Pages& pages) {
  const Status status = allocate(bytes, pages);
  return status == Status::ok ? write(pages.data, from, bytes) : status;
}

Status GpuQueue::finish() {
  return device_.driver.check(device_.driver.synchronize(stream_), "finish its kernels");
}

Status GpuQueue::run(KernelEntry kernel, void** arguments) {
  return static_cast<Status>(kernel(arguments));
}

bool GpuQueue::is_captured() {
  int status = 0;
  const auto ask = device_.driver.is_capturing;
  is_captured_ = ask != nullptr && ask(stream_, &status) == 0 && status != 0;
  was_captured_ = was_captured_ || is_captured_;
  return is_captured_;
}

Status GpuQueue::run_batch(const Batch& batch) {
  const GpuDriver& driver = device_.driver;
  if (is_captured_ || !driver.has_graphs) return batch.submit(batch.context);
  // All steps of a decoder share one graph, which each of them updates.
  static constexpr std::array decoder_key{UINT64_MAX};
  const std::span<const uint64_t> key = batch.is_decoding ? decoder_key : batch.key;
  GraphCache::Entry* entry = graphs_.find(key);
  // A single kernel starts sooner by itself.
  const bool is_worth_it = entry != nullptr && entry->launches > 1;
  if (is_worth_it && (entry->graph == nullptr || batch.is_decoding) && !capture(batch, *entry)) {
    graphs_.clear();
  } else if (is_worth_it && entry->graph != nullptr) {
    return driver.check(driver.launch_graph(entry->graph, stream_), "launch a graph");
  }

  // Scratch memory that grows clears the cache, so the entry is looked up again.
  launches_ = 0;
  const Status status = batch.submit(batch.context);
  entry = status == Status::ok ? graphs_.find(key) : nullptr;
  if (entry != nullptr) entry->launches = launches_;
  return status;
}

/// It fails if the batch needs more scratch memory, since the old cannot be freed in a capture.
bool GpuQueue::capture(const Batch& batch, GraphCache::Entry& entry) {
  void* const capturing = graphs_.begin_capture();
  if (capturing == nullptr) return false;
  void* const own = std::exchange(stream_, capturing);
  is_captured_ = true;
  const Status status = batch.submit(batch.context);
  is_captured_ = false;
  stream_ = own;
  graphs_.end_capture(entry);
  return status == Status::ok;
}

Status GpuQueue::load(const void* image, void*& module) {
  const Loaded* known = std::ranges::find(modules_, image, &Loaded::key);
  if (known != modules_.end()) {
    module = known->handle;
    return Status::ok;
  }
  const GpuDriver& driver = device_.driver;
  void* copy = driver.vendor == Vendor::rocm ? copy_of_elf(image) : nullptr;
  const int code = driver.load_module(&module, copy != nullptr ? copy : image);
  if (code == 0 && modules_.append({image, module, copy})) return Status::ok;
  if (code == 0) driver.unload_module(module);
  std::free(copy);
  return code == 0 ? out_of_memory_for_context() : refuse_image(device_, code);
}

Status GpuQueue::find_kernel(const void* image, const char* name, int shared_bytes, void*& kernel) {
  if (const Loaded* known = std::ranges::find(kernels_, name, &Loaded::key);
      known != kernels_.end()) {
    kernel = known->handle;
    return Status::ok;
  }
  constexpr int max_dynamic_shared_bytes = 8;
  const GpuDriver& driver = device_.driver;
  void* module = nullptr;
  Status status = load(image, module);
  if (status == Status::ok)
    status = driver.check(driver.find_kernel(&kernel, module, name), "find a kernel");
  if (status == Status::ok && shared_bytes > portable_shared_bytes &&
      driver.set_kernel_attribute != nullptr) {
    status =
        driver.check(driver.set_kernel_attribute(kernel, max_dynamic_shared_bytes, shared_bytes),
                     "give a kernel its shared memory");
  }
  return status != Status::ok || kernels_.append({name, kernel}) ? status
                                                                 : out_of_memory_for_context();
}

int GpuQueue::multiprocessors() {
  constexpr int multiprocessor_count = 16;
  const auto ask = device_.driver.device_attribute;
  if (multiprocessors_ == 0 && (ask == nullptr || ask(&multiprocessors_, multiprocessor_count,
                                                      device_.context.device) != 0)) {
    multiprocessors_ = max_blocks;
  }
  return multiprocessors_;
}

Status GpuQueue::launch(const void* image, const char* name, const LaunchShape& shape,
                        void** arguments) {
  if (shape.blocks <= 0) return Status::ok;
  const GpuDriver& driver = device_.driver;
  void* kernel = nullptr;
  Status status = find_kernel(image, name, shape.shared_bytes, kernel);
  std::array<TensorMap, max_tensor_maps> maps;
  for (int i = 0; i < shape.tensor_maps && status == Status::ok; ++i) {
    status = encode(driver, *static_cast<const TensorMapShape*>(arguments[i]), maps[i]);
    arguments[i] = &maps[i];
  }
  if (status != Status::ok) return status;

  ++launches_;
  const int resident =
      shape.blocks_per_sm > 0 ? shape.blocks_per_sm * multiprocessors() : max_blocks;
  const auto grid = static_cast<unsigned>(std::min({shape.blocks, resident, max_blocks}));
  const auto threads = static_cast<unsigned>(shape.threads);
  const auto shared_bytes = static_cast<unsigned>(shape.shared_bytes);
  if (shape.is_dependent != 0 && driver.launch_with_attributes != nullptr) {
    const DependentLaunch::Attribute attribute;
    const DependentLaunch config{{grid, 1, 1}, {threads, 1, 1}, shared_bytes, stream_, &attribute};
    return driver.check(driver.launch_with_attributes(&config, kernel, arguments, nullptr),
                        "launch a kernel");
  }
  return driver.check(
      driver.launch(kernel, grid, 1, 1, threads, 1, 1, shared_bytes, stream_, arguments, nullptr),
      "launch a kernel");
}

Status GpuQueue::scratch(int slot, size_t bytes, void*& memory) {
  while (scratch_.size() <= static_cast<size_t>(slot)) {
    if (!scratch_.append({})) return out_of_memory_for_context();
  }
  Pages& pages = scratch_.begin()[slot];
  const Status status = reserve(pages, bytes);
  memory = pages.data;
  return status;
}

}  // namespace fusewright::runtime

using fusewright::runtime::GpuQueue;

int fusewright_gpu_launch(GpuQueue* queue, const void* image, const char* name,
                          const fusewright::runtime::LaunchShape* shape, uint64_t* words,
                          int32_t count) {
  constexpr int map_words = sizeof(fusewright::runtime::TensorMapShape) / sizeof *words;
  std::array<void*, fusewright::runtime::max_kernel_arguments> arguments;
  for (int i = 0, next = 0; next < count; next += i++ < shape->tensor_maps ? map_words : 1) {
    arguments[i] = &words[next];
  }
  return static_cast<int>(queue->launch(image, name, *shape, arguments.data()));
}

int fusewright_gpu_scratch(GpuQueue* queue, int32_t slot, int64_t bytes, int64_t counted,
                           void** memory) {
  using fusewright::runtime::Status;
  // All but one of the last block's threads may be spare.
  constexpr int64_t most = INT32_MAX - (fusewright::runtime::max_block_threads - 1);
  if (counted > most) {
    return static_cast<int>(
        fail(Status::bad_dims,
             "on a GPU the working copy of a scan, a sort or a scatter can have %" PRId64
             " elements, not %" PRId64,
             most, counted));
  }
  return static_cast<int>(queue->scratch(slot, bytes, *memory));
}
