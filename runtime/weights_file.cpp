#include <fusewright/runtime/weights_file.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstring>

namespace fusewright::runtime {
namespace {

Status unreadable(const char* path) {
  return fail(Status::bad_weights, "cannot read weights file \"%s\": %s", path,
              std::strerror(errno));
}

constexpr int64_t piece_bytes = 1 << 15;
constexpr int64_t most_pieces = 1 << 17;

/// `read(offset, bytes)` gives the address of a piece.
template <typename Read>
uint64_t checksum(int64_t bytes, const Read& read) {
  const int64_t pieces = (bytes + piece_bytes - 1) / piece_bytes;
  const int64_t step = std::max<int64_t>((pieces + most_pieces - 1) / most_pieces, 1) * piece_bytes;
  uint64_t sum = 0;
  for (int64_t offset = 0; offset < bytes; offset += step) {
    const int64_t length = std::min(piece_bytes, bytes - offset);
    sum = XXH3_64bits_withSeed(read(offset, length), length, sum);
  }
  return sum;
}

/// It reads the file and not the mapping, whose pages would then count as this process's.
Status check_contents(int descriptor, const char* path, const WeightsHeader& header) {
  std::array<char, piece_bytes> piece{};
  bool is_read = true;
  const uint64_t sum = checksum(header.bytes, [&](int64_t offset, int64_t bytes) {
    is_read = is_read && pread(descriptor, piece.data(), bytes,
                               offset + int64_t{weights_file_offset}) == bytes;
    return piece.data();
  });
  if (!is_read) return unreadable(path);
  if (sum == header.checksum) return Status::ok;
  return fail(Status::bad_weights, "weights file \"%s\" is damaged: its checksum does not match",
              path);
}

Status map_open_file(int descriptor, const char* path, const Program& program, Pages& file) {
  const WeightsHeader expected;
  WeightsHeader header;
  struct stat info{};
  const ssize_t got = pread(descriptor, &header, sizeof header, 0);
  if (got < 0 || fstat(descriptor, &info) != 0) return unreadable(path);
  if (std::memcmp(header.magic.data(), "version ", header.magic.size()) == 0) {
    return fail(Status::bad_weights, "\"%s\" is a Git LFS pointer; fetch it with `git lfs pull`",
                path);
  }
  if (got != sizeof header || header.magic != expected.magic) {
    return fail(Status::bad_weights, "\"%s\" is not a Fusewright weights file", path);
  }
  if (header.version != expected.version) {
    return fail(Status::bad_weights,
                "weights file \"%s\" has format version %" PRIu64
                " but this library reads %" PRIu64,
                path, header.version, expected.version);
  }
  if (header.layout != program.weights_layout || header.bytes != program.weights_bytes) {
    return fail(Status::bad_weights,
                "weights file \"%s\" was written for another model, or by a version that lays its "
                "weights out otherwise; compile the model again",
                path);
  }
  const size_t size = weights_file_offset + header.bytes;
  if (static_cast<size_t>(info.st_size) != size) {
    return fail(Status::bad_weights, "weights file \"%s\" has %jd bytes but should have %zu", path,
                static_cast<intmax_t>(info.st_size), size);
  }
  if (const Status status = check_contents(descriptor, path, header); status != Status::ok)
    return status;
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapped == MAP_FAILED) return unreadable(path);
  madvise(mapped, size, MADV_HUGEPAGE);
  file = {mapped, size};
  return Status::ok;
}

}  // namespace

uint64_t checksum_of_weights(const void* weights, int64_t bytes) {
  return checksum(
      bytes, [&](int64_t offset, int64_t) { return static_cast<const char*>(weights) + offset; });
}

Status map_weights_file(const char* path, const Program& program, Pages& file) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return unreadable(path);
  const Status status = map_open_file(descriptor, path, program, file);
  close(descriptor);
  return status;
}

}  // namespace fusewright::runtime
