#include <fusewright/runtime/cpu/stream_zeros.h>

#include <immintrin.h>

#include <algorithm>
#include <cstring>

namespace {

constexpr int64_t line = 64;

// Narrower stores than the CPU has would fill its store queue.

[[gnu::target("avx512f")]] void stream_avx512(char* first, const char* end) {
  for (; first != end; first += 64)
    _mm512_stream_ps(reinterpret_cast<float*>(first), _mm512_setzero_ps());
}

[[gnu::target("avx")]] void stream_avx(char* first, const char* end) {
  for (; first != end; first += 32)
    _mm256_stream_ps(reinterpret_cast<float*>(first), _mm256_setzero_ps());
}

void stream_sse(char* first, const char* end) {
  for (; first != end; first += 16)
    _mm_stream_ps(reinterpret_cast<float*>(first), _mm_setzero_ps());
}

}  // namespace

int fusewright_stream_zeros(char* matrix, int64_t row_bytes, const int32_t* rows, int count,
                            int share, int shares, int fences, int lanes) {
  auto* const stream = lanes == 16 ? stream_avx512 : lanes == 8 ? stream_avx : stream_sse;
  const int64_t total = count * row_bytes;
  const int64_t each = (total + line * shares - 1) / (line * shares) * line;
  const int64_t end = std::min(each * (share + 1), total);
  for (int64_t at = each * share; at < end;) {
    char* const row = matrix + rows[at / row_bytes] * row_bytes;
    const int64_t offset = at % row_bytes;
    const int64_t bytes = std::min(row_bytes - offset, end - at);
    // Each line belongs to the share in which it starts, so only the ends of a row are partial.
    const auto next_line = [&](int64_t from) {
      const auto gap = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(row + from) % line);
      return std::min(from + gap, row_bytes);
    };
    const int64_t first = next_line(offset);
    const int64_t last = next_line(offset + bytes);
    const int64_t tail = (last - first) % line;
    if (offset == 0 && first > 0) std::memset(row, 0, first);
    stream(row + first, row + last - tail);
    if (tail > 0) std::memset(row + last - tail, 0, tail);
    at += bytes;
  }
  if (fences != 0) _mm_sfence();
  return 0;
}
