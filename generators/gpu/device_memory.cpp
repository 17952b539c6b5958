#include <fusewright/generators/gpu/device_memory.h>

#include <algorithm>
#include <utility>

#include <fusewright/generators/gpu/toolchain.h>
#include <fusewright/generators/support/throw_unless_ok.h>

namespace fusewright::gpu {

DeviceMemory::DeviceMemory(const Gpu& gpu) : target_(to_string(gpu)) {
  const std::string library = driver_for(gpu);
  throw_unless_ok(runtime::open_gpu(gpu.driver(), library.empty() ? nullptr : library.c_str(),
                                    target_.c_str(), device_));
}

DeviceMemory::~DeviceMemory() {
  for (const runtime::Pages& pages : buffers_) queue_.release(pages);
}

void* DeviceMemory::room(size_t number, size_t bytes) {
  buffers_.resize(std::max(buffers_.size(), number + 1));
  runtime::Pages& pages = buffers_[number];
  if (pages.data == nullptr || pages.bytes != bytes) {
    queue_.release(std::exchange(pages, {}));
    throw_unless_ok(queue_.allocate(bytes, pages));
  }
  return pages.data;
}

void* DeviceMemory::upload(size_t number, const Array& array) {
  void* address = room(number, array.bytes());
  throw_unless_ok(queue_.write(address, array.data(), array.bytes()));
  return address;
}

}  // namespace fusewright::gpu
