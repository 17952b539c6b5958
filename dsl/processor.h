#pragma once

#include <optional>
#include <string>
#include <utility>

#include <fusewright/runtime/cpu/isa.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

struct Gpu {
  std::string architecture;  ///< "sm_90" or "gfx942", say.
  bool emulated = false;     ///< Its source runs on the CPU, with that architecture's warps.

  [[nodiscard]] runtime::Vendor vendor() const;
  /// Whose API launches its kernels. The emulator has CUDA's, whichever GPU it acts as.
  [[nodiscard]] runtime::Vendor driver() const {
    return emulated ? runtime::Vendor::cuda : vendor();
  }
  /// The threads that run in step, and can read each other's registers.
  [[nodiscard]] int warp() const;
};

/// Reads "cuda:sm_90", "rocm:gfx942", "gpu-emulator" or "gpu-emulator:gfx942".
Gpu parse_gpu(const std::string& target);
std::string to_string(const Gpu& gpu);

/// What a kernel is scheduled and compiled for. `isa` is that of a GPU kernel's host code too.
struct Processor {
  Processor(Isa isa = Isa::baseline) : isa(isa) {}
  Processor(Gpu gpu) : gpu(std::move(gpu)) {}

  Isa isa = Isa::baseline;
  std::optional<Gpu> gpu;
};

/// Reads what `to_string` gives.
Processor parse_processor(const std::string& name);
std::string to_string(const Processor& processor);

}  // namespace fusewright
