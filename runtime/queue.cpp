#include <fusewright/runtime/queue.h>

#include <algorithm>
#include <cstring>

#include <fusewright/runtime/cpu/enter_kernel.h>

namespace fusewright::runtime {

Queue& Queue::host() {
  struct Host final : Queue {};
  static constinit Host queue;
  return queue;
}

Status Queue::enter() { return Status::ok; }

Status Queue::allocate(size_t bytes, Pages& pages) {
  pages = allocate_pages(bytes);
  if (pages.data != nullptr) return Status::ok;
  return fail(Status::out_of_memory, "out of memory for %zu bytes of intermediates", bytes);
}

void Queue::release(Pages pages) { release_pages(pages); }

Status Queue::copy(void* to, const void* from, size_t bytes) {
  if (bytes > 0) std::memmove(to, from, bytes);
  return Status::ok;
}

Status Queue::read(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }

Status Queue::write(void* to, const void* from, size_t bytes) { return copy(to, from, bytes); }

Status Queue::run(KernelEntry kernel, void** arguments) {
  if (enter_kernel([=] { return kernel(arguments); }) == 0) return Status::ok;
  return fail(Status::out_of_memory, "out of memory for a kernel's scratch space");
}

Status Queue::run_batch(const Batch& batch) { return batch.submit(batch.context); }

bool Queue::is_captured() { return false; }

Status Queue::reserve(Pages& pages, size_t bytes, size_t kept) {
  if (pages.data != nullptr && pages.bytes >= bytes) return Status::ok;
  Pages larger;
  Status status = allocate(std::max(bytes, 2 * pages.bytes), larger);
  if (status == Status::out_of_memory && bytes < 2 * pages.bytes) status = allocate(bytes, larger);
  if (status != Status::ok) return status;
  status = copy(larger.data, pages.data, kept);
  if (status == Status::ok) std::swap(pages, larger);
  release(larger);
  return status;
}

}  // namespace fusewright::runtime
