#include <fusewright/runtime/gpu/queue.h>

#include <elf.h>

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include <fusewright/runtime/gpu/limits.h>

namespace fusewright::runtime {
namespace {

// Enough to fill any GPU many times over, and within HIP's limit of 2^32 threads in a grid.
constexpr int64_t max_blocks = int64_t{1} << 20;

Status out_of_host_memory() { return fail(Status::out_of_memory, "out of memory for the context"); }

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

}  // namespace

Status open_gpu(Vendor vendor, const char* library, const char* target, GpuDevice& device) {
  device.target = target;
  const Status status = load_gpu_driver(vendor, library, device.driver);
  return status == Status::ok ? current_gpu_context(device.driver, {}, device.context) : status;
}

GpuQueue::~GpuQueue() {
  for (const Pages& pages : scratch_) release(pages);
  if (modules_.size() == 0) return;
  const InGpuContext own(device_.driver, device_.context);
  device_.driver.synchronize(stream_);
  for (const Loaded& module : modules_) {
    device_.driver.unload_module(module.handle);
    std::free(module.copy);
  }
}

Status GpuQueue::enter() {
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
  pages = {nullptr, std::max<size_t>(bytes, 1)};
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
  device_.driver.free(pages.data);
}

Status GpuQueue::copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return Status::ok;
  return device_.driver.check(device_.driver.copy(to, from, bytes, stream_), "copy a tensor");
}

Status GpuQueue::read(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return Status::ok;
  const int code = device_.driver.download(to, from, bytes, stream_);
  return code == 0 ? finish() : device_.driver.check(code, "copy to the host");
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
  return code == 0 ? out_of_host_memory() : refuse_image(device_, code);
}

Status GpuQueue::launch(const void* image, const char* name, int64_t blocks, int threads,
                        void** arguments) {
  if (blocks <= 0) return Status::ok;
  const GpuDriver& driver = device_.driver;
  const Loaded* kernel = std::ranges::find(kernels_, name, &Loaded::key);
  if (kernel == kernels_.end()) {
    void* module = nullptr;
    void* handle = nullptr;
    Status status = load(image, module);
    if (status == Status::ok) {
      status = driver.check(driver.find_kernel(&handle, module, name), "find a kernel");
    }
    if (status != Status::ok) return status;
    if (!kernels_.append({name, handle})) return out_of_host_memory();
    kernel = kernels_.end() - 1;
  }
  const auto grid = static_cast<unsigned>(std::min(blocks, max_blocks));
  return driver.check(
      driver.launch(kernel->handle, grid, 1, 1, threads, 1, 1, 0, stream_, arguments, nullptr),
      "launch a kernel");
}

Status GpuQueue::scratch(int slot, size_t bytes, void*& memory) {
  while (scratch_.size() <= static_cast<size_t>(slot)) {
    if (!scratch_.append({})) return out_of_host_memory();
  }
  Pages& pages = scratch_.begin()[slot];
  const Status status = reserve(pages, bytes);
  memory = pages.data;
  return status;
}

}  // namespace fusewright::runtime

using fusewright::runtime::GpuQueue;

int fusewright_gpu_launch(GpuQueue* queue, const void* image, const char* name, int32_t blocks,
                          int32_t threads, uint64_t* values, int32_t count) {
  std::array<void*, fusewright::runtime::max_kernel_arguments> arguments;
  for (int i = 0; i < count; ++i) arguments[i] = &values[i];
  return static_cast<int>(queue->launch(image, name, blocks, threads, arguments.data()));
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
