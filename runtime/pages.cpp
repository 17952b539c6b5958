#include <fusewright/runtime/pages.h>

#include <sys/mman.h>

#include <algorithm>
#include <cstdint>

namespace fusewright::runtime {

Pages allocate_pages(size_t bytes) {
  constexpr size_t small_page = size_t{4} << 10U;
  constexpr size_t huge_page = size_t{2} << 20U;
  if (bytes > SIZE_MAX / 2) return {};
  const size_t page = bytes >= huge_page / 2 ? huge_page : small_page;
  const size_t size = (std::max<size_t>(bytes, 1) + page - 1) / page * page;

  // mmap aligns to small pages only, so map more and trim both ends.
  const size_t slack = page - small_page;
  void* mapped =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return {};
  const size_t before = (page - reinterpret_cast<uintptr_t>(mapped) % page) % page;
  char* start = static_cast<char*>(mapped) + before;
  release_pages({mapped, before});
  release_pages({start + size, slack - before});
  if (page == huge_page) madvise(start, size, MADV_HUGEPAGE);
  return {start, size};
}

void release_pages(Pages pages) {
  if (pages.bytes != 0) munmap(pages.data, pages.bytes);
}

}  // namespace fusewright::runtime
