// How fast threads can read memory, for a roofline.
#include <stddef.h>
#include <stdint.h>

typedef uint64_t line __attribute__((vector_size(64)));

/// Reads `bytes` as so many streams side by side, with or without prefetches.
uint64_t read_streams(const line* data, size_t bytes, int streams, int prefetches) {
  const size_t length = bytes / sizeof(line) / streams;
  line total = {0};
  for (size_t i = 0; i < length; ++i) {
    for (int stream = 0; stream < streams; ++stream) {
      const line* next = data + stream * length + i;
      if (prefetches) __builtin_prefetch(next + 32, 0, 2);
      total ^= *next;
    }
  }
  uint64_t all = 0;
  for (int i = 0; i < 8; ++i) all ^= total[i];
  return all;
}
