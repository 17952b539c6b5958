// The emulator is a process of its own, as a GPU is a machine of its own: it has AddressSanitizer
// whatever the caller has, its pointers mean nothing to the caller, and a fault does not end the
// caller. The driver sends it requests over a socket, which is its standard input.
#pragma once

#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <cstddef>
#include <cstdint>

namespace fusewright::emulator {

/// CUDA's codes.
enum Code : int32_t {
  ok = 0,
  invalid_value = 1,
  out_of_memory = 2,
  no_device = 100,
  invalid_image = 200,
  not_found = 500,
  launch_failed = 719,
  not_while_capturing = 900
};

/// `bytes` follow it.
struct Request {
  enum Kind : uint64_t { allocate, release, upload, download, copy, load, unload, find, launch };
  Kind kind;
  uint64_t target = 0;  ///< An address, a module or a kernel.
  uint64_t source = 0;
  uint64_t size = 0;                   ///< Of a launch, its dynamic shared memory.
  std::array<uint32_t, 6> geometry{};  ///< Of the grid, then of the block.
  uint64_t bytes = 0;
};

/// `bytes` follow it: what was downloaded, or the sizes of a kernel's arguments.
struct Reply {
  int64_t code = ok;
  uint64_t value = 0;
  uint64_t bytes = 0;
};

/// What the emulator's `cuTensorMapEncodeTiled` writes.
struct TensorMap {
  const char* base;
  std::array<uint64_t, 4> extents;
  std::array<uint64_t, 3> strides;  ///< In bytes, of all axes but the first.
  std::array<uint32_t, 2> box;
  uint32_t element_bytes, swizzle_bytes;
  bool rounds_to_tf32;
};

/// A launch's arguments lie one after another, each padded to this.
inline constexpr size_t argument_alignment = 8;
inline size_t padded(size_t bytes) {
  return (bytes + argument_alignment - 1) / argument_alignment * argument_alignment;
}

/// Returns false if the other side has gone.
template <typename Byte, typename Transfer>
bool transfer_all(Byte* next, size_t bytes, const Transfer& transfer) {
  while (bytes > 0) {
    const ssize_t done = transfer(next, bytes);
    if (done < 0 && errno == EINTR) continue;
    if (done <= 0) return false;
    next += done;
    bytes -= done;
  }
  return true;
}

inline bool send_all(int socket, const void* data, size_t bytes) {
  return transfer_all(static_cast<const char*>(data), bytes, [&](const char* from, size_t count) {
    return send(socket, from, count, MSG_NOSIGNAL);
  });
}

inline bool receive_all(int socket, void* data, size_t bytes) {
  return transfer_all(static_cast<char*>(data), bytes,
                      [&](char* to, size_t count) { return recv(socket, to, count, 0); });
}

}  // namespace fusewright::emulator
