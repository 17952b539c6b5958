#pragma once

#include <cstddef>

namespace fusewright::runtime {

/// A run of memory: whole pages from the operating system, or what a `Queue` gave.
struct Pages {
  void* data = nullptr;
  size_t bytes = 0;
};

/// At least `bytes` of zeros, on huge pages where the size warrants them and the system has them:
/// lookups in large tables are bound by TLB misses. `data` is null if memory is exhausted.
Pages allocate_pages(size_t bytes);

void release_pages(Pages pages);

}  // namespace fusewright::runtime
