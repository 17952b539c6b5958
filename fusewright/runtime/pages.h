#pragma once

#include <cstddef>

#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// A run of whole pages from the operating system.
struct Pages {
  void* data = nullptr;
  size_t bytes = 0;
};

/// At least `bytes` of zeros, on huge pages where the size warrants them and the system has them:
/// lookups in large tables are bound by TLB misses. `data` is null if memory is exhausted.
Pages allocate_pages(size_t bytes);

void release_pages(Pages pages);

/// Makes `pages` hold at least `bytes`, of which the first `kept` stay as they are. Growing at
/// least doubles them. Nothing changes if memory is exhausted.
Status reserve(Pages& pages, size_t bytes, size_t kept = 0);

}  // namespace fusewright::runtime
