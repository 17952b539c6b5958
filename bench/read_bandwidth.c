// How fast threads can read memory, for a roofline.
#include <stddef.h>
#include <stdint.h>

// GCC keeps a vector that is wider than the registers on the stack, which would be the limit.
typedef uint64_t vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__)));
typedef vector line[64 / sizeof(vector)];

/// Reads `bytes` as so many streams side by side, with or without prefetches.
uint64_t read_streams(const line* data, size_t bytes, int streams, int prefetches) {
  const size_t length = bytes / sizeof(line) / streams;
  vector total = {0};
  for (size_t i = 0; i < length; ++i) {
    for (int stream = 0; stream < streams; ++stream) {
      const line* next = data + stream * length + i;
      if (prefetches) __builtin_prefetch(next + 32, 0, 2);
      for (size_t part = 0; part < sizeof(line) / sizeof(vector); ++part) total ^= (*next)[part];
    }
  }
  uint64_t all = 0;
  for (size_t i = 0; i < sizeof(vector) / sizeof(all); ++i) all ^= total[i];
  return all;
}
