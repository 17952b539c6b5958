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
#include <utility>

#include <fusewright/runtime/environment.h>

namespace fusewright::runtime {
namespace {

constexpr int64_t piece_bytes = 1 << 15;

Status unreadable(const char* path) {
  return fail(Status::bad_weights, "cannot read weights file \"%s\": %s", path,
              std::strerror(errno));
}

/// The checksum of version 1 covers only every k-th piece, with k the least that leaves 4 GB.
int64_t pieces_per_sample(const WeightsHeader& header) {
  constexpr int64_t max_bytes = int64_t{1} << 32U;
  return header.version == 1 ? std::max<int64_t>((header.bytes + max_bytes - 1) / max_bytes, 1) : 1;
}

Status check_header(int descriptor, const char* path, const Program& program,
                    WeightsHeader& header) {
  const WeightsHeader newest;
  struct stat info{};
  const ssize_t got = pread(descriptor, &header, sizeof header, 0);
  if (got < 0 || fstat(descriptor, &info) != 0) return unreadable(path);
  if (std::memcmp(header.magic.data(), "version ", header.magic.size()) == 0) {
    return fail(Status::bad_weights, "\"%s\" is a Git LFS pointer; fetch it with `git lfs pull`",
                path);
  }
  if (got != sizeof header || header.magic != newest.magic) {
    return fail(Status::bad_weights, "\"%s\" is not a Fusewright weights file", path);
  }
  if (header.version == 0 || header.version > newest.version) {
    return fail(Status::bad_weights,
                "weights file \"%s\" has format version %" PRIu64
                " but this library reads 1 to %" PRIu64,
                path, header.version, newest.version);
  }
  if (header.layout != program.weights_layout || header.bytes != program.weights_bytes) {
    return fail(Status::bad_weights,
                "weights file \"%s\" was written for another model, or by a release whose files "
                "cannot be shown to belong to this one; compile the model again",
                path);
  }
  const size_t size = weights_file_offset + header.bytes;
  if (static_cast<size_t>(info.st_size) != size) {
    return fail(Status::bad_weights, "weights file \"%s\" has %jd bytes but should have %zu", path,
                static_cast<intmax_t>(info.st_size), size);
  }
  return Status::ok;
}

/// Reads the weights into `memory`, and checks the very bytes that it read. Unless it `keeps` them,
/// each piece goes over the one before.
Status read_contents(int descriptor, const char* path, const WeightsHeader& header, char* memory,
                     bool keeps) {
  uint64_t sum = 0;
  bool is_whole = true;
  for (int64_t offset = 0; offset < header.bytes && is_whole; offset += piece_bytes) {
    const int64_t length = std::min(piece_bytes, header.bytes - offset);
    char* piece = keeps ? memory + offset : memory;
    const ssize_t got =
        TEMP_FAILURE_RETRY(pread(descriptor, piece, length, offset + int64_t{weights_file_offset}));
    if (got < 0) return unreadable(path);
    is_whole = got == length;
    if (offset / piece_bytes % pieces_per_sample(header) == 0)
      sum = XXH3_64bits_withSeed(piece, length, sum);
  }
  if (is_whole && sum == header.checksum) return Status::ok;
  return fail(Status::bad_weights, "weights file \"%s\" is damaged: its checksum does not match",
              path);
}

Status load_open_file(int descriptor, const char* path, const Program& program, Pages& weights) {
  WeightsHeader header;
  Status status = check_header(descriptor, path, program, header);
  if (status != Status::ok) return status;
  const bool maps = read_environment().map_weights;
  const auto bytes = static_cast<size_t>(header.bytes);
  Pages copy = allocate_pages(maps ? piece_bytes : bytes);
  if (copy.data == nullptr)
    return fail(Status::out_of_memory, "out of memory for %zu bytes of weights", bytes);
  status = read_contents(descriptor, path, header, static_cast<char*>(copy.data), !maps);
  if (status == Status::ok && maps) {
    void* mapped = mmap(nullptr, bytes, PROT_READ, MAP_PRIVATE, descriptor, weights_file_offset);
    if (mapped == MAP_FAILED) {
      status = unreadable(path);
    } else {
      madvise(mapped, bytes, MADV_HUGEPAGE);
      weights = {mapped, bytes};
    }
  } else if (status == Status::ok) {
    weights = std::exchange(copy, {});
  }
  release_pages(copy);
  return status;
}

}  // namespace

uint64_t checksum_of_weights(const void* weights, int64_t bytes) {
  uint64_t sum = 0;
  for (int64_t offset = 0; offset < bytes; offset += piece_bytes) {
    sum = XXH3_64bits_withSeed(static_cast<const char*>(weights) + offset,
                               std::min(piece_bytes, bytes - offset), sum);
  }
  return sum;
}

Status load_weights_file(const char* path, const Program& program, Pages& weights) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return unreadable(path);
  const Status status = load_open_file(descriptor, path, program, weights);
  close(descriptor);
  return status;
}

}  // namespace fusewright::runtime
