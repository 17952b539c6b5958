// How the kernel worker reports a failure.
#pragma once

#include <string_view>

namespace fusewright {

/// What the worker prints before an error of Halide's. Warnings may come first.
inline constexpr std::string_view halide_refusal = "Halide refused the kernel: ";

/// The kernel worker's exit status after a `SystemError`.
inline constexpr int worker_system_fault = 4;

}  // namespace fusewright
