#include <fusewright/runtime/cpu/kernel_imports.h>

#include <HalideRuntime.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include <fusewright/runtime/pages.h>

namespace fusewright::runtime {
namespace {

/// Precedes the memory that a kernel sees. Its size keeps the alignment that Halide assumes.
struct alignas(128) Block {
  Block* next;
  size_t capacity;
};

// A key, where thread_local would do, because its destructor needs no C++ runtime.
pthread_key_t free_blocks;
pthread_once_t free_blocks_once = PTHREAD_ONCE_INIT;

void release(Block* block) { release_pages({block, sizeof(Block) + block->capacity}); }

void release_all(void* head) {
  for (auto* block = static_cast<Block*>(head); block != nullptr;) {
    Block* next = block->next;
    release(block);
    block = next;
  }
}

void create_free_blocks() { pthread_key_create(&free_blocks, release_all); }

// A thread that ended after `dlclose` would call a destructor that is gone.
[[gnu::destructor(101)]] void delete_free_blocks() {
  pthread_once(&free_blocks_once, create_free_blocks);
  release_all(pthread_getspecific(free_blocks));
  pthread_key_delete(free_blocks);
}

// Kernels free in the reverse order of allocating, so a stack hands each request the block that
// served it last time. A block that proves too small is replaced by one that is at least half as
// large again, since the sizes of a decoder grow with every call.
void* take_block(size_t bytes) {
  pthread_once(&free_blocks_once, create_free_blocks);
  auto* block = static_cast<Block*>(pthread_getspecific(free_blocks));
  if (block != nullptr) {
    pthread_setspecific(free_blocks, block->next);
    if (block->capacity >= bytes) return block + 1;
    bytes = std::max(bytes, block->capacity + block->capacity / 2);
    release(block);
  }
  const Pages pages = allocate_pages(sizeof(Block) + bytes);
  if (pages.data == nullptr) return nullptr;
  block = static_cast<Block*>(pages.data);
  block->capacity = pages.bytes - sizeof(Block);
  return block + 1;
}

void return_block(void* memory) {
  Block* block = static_cast<Block*>(memory) - 1;
  block->next = static_cast<Block*>(pthread_getspecific(free_blocks));
  pthread_setspecific(free_blocks, block);
}

}  // namespace
}  // namespace fusewright::runtime

int fusewright_do_par_for(void* user_context, fusewright::runtime::Task task, int first, int count,
                          uint8_t* closure) {
  return fusewright::runtime::parallel_for(user_context, task, first, count, closure);
}

int fusewright_thread_count() { return fusewright::runtime::thread_count(); }

void* fusewright_malloc(void* /*user_context*/, size_t bytes) {
  return fusewright::runtime::take_block(bytes);
}

void fusewright_free(void* /*user_context*/, void* memory) {
  fusewright::runtime::return_block(memory);
}

int fusewright_error_out_of_memory(void* /*user_context*/) {
  return halide_error_code_out_of_memory;
}

int fusewright_error_buffer_allocation_too_large(void* /*user_context*/, const char* /*name*/,
                                                 uint64_t /*bytes*/, uint64_t /*limit*/) {
  return halide_error_code_buffer_allocation_too_large;
}
