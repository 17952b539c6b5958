#pragma once

#include <cstdint>

namespace fusewright::runtime {

/// What a call into a compiled model returns. The numbers are part of the generated C API.
enum class Status : uint8_t {
  ok = 0,
  bad_argument = 1,  ///< A null pointer where data is due.
  bad_dims = 2,      ///< Sizes that the model does not accept.
  bad_data = 3,      ///< An id out of range, or another value that an op refuses.
  bad_weights = 4,
  out_of_memory = 5,
  unsupported_cpu = 6,
  no_gpu = 7,      ///< No driver, or no device.
  wrong_gpu = 8,   ///< The device cannot run the architecture that was compiled for.
  gpu_error = 9,   ///< Anything else that the driver reports.
  bad_ranks = 10,  ///< The wrong number of ranks, or ranks that have different models or sizes.
  lost_rank = 11,  ///< The communicator failed.
};

/// In bytes, with the NUL.
inline constexpr int longest_error = 2048;

/// Replaces this thread's error message, and returns `status`.
[[gnu::format(printf, 2, 3)]] Status fail(Status status, const char* format, ...);

/// Fails for want of the memory in which a context keeps its own books.
Status out_of_memory_for_context();

/// Adds to this thread's error message.
[[gnu::format(printf, 1, 2)]] void append_error(const char* format, ...);

/// The message of the last failure on this thread.
const char* last_error();

}  // namespace fusewright::runtime
