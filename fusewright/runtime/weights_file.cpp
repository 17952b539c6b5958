#include <fusewright/runtime/weights_file.h>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cinttypes>
#include <cstring>

namespace fusewright::runtime {
namespace {

Status unreadable(const char* path) {
  return fail(Status::bad_weights, "cannot read weights file \"%s\": %s", path,
              std::strerror(errno));
}

Status map_open_file(int descriptor, const char* path, const Program& program, Pages& file) {
  const WeightsHeader expected;
  WeightsHeader header;
  struct stat info{};
  const ssize_t got = pread(descriptor, &header, sizeof header, 0);
  if (got < 0 || fstat(descriptor, &info) != 0) return unreadable(path);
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
    return fail(Status::bad_weights, "weights file \"%s\" was written for another model", path);
  }
  const size_t size = weights_file_offset + header.bytes;
  if (static_cast<size_t>(info.st_size) != size) {
    return fail(Status::bad_weights, "weights file \"%s\" has %jd bytes but should have %zu", path,
                static_cast<intmax_t>(info.st_size), size);
  }
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapped == MAP_FAILED) return unreadable(path);
  madvise(mapped, size, MADV_HUGEPAGE);
  file = {mapped, size};
  return Status::ok;
}

}  // namespace

Status map_weights_file(const char* path, const Program& program, Pages& file) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return unreadable(path);
  const Status status = map_open_file(descriptor, path, program, file);
  close(descriptor);
  return status;
}

}  // namespace fusewright::runtime
