// What every GPU that we compile for allows one launch.
#pragma once

namespace fusewright::runtime {

/// Both vendors pass 4 KB of arguments, which is this many pointers and sizes.
inline constexpr int max_kernel_arguments = 512;
inline constexpr int max_block_threads = 1024;
/// Kernels take every tensor to start at a multiple of this.
inline constexpr int buffer_alignment = 16;
/// Without asking the driver for more.
inline constexpr int portable_shared_bytes = 48 << 10;

}  // namespace fusewright::runtime
