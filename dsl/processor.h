#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <fusewright/runtime/cpu/isa.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

/// How far the operands of an f32 contraction may be rounded. With `int8`, an operand that meets
/// quantized weights may be quantized too, block by block. Sums are never narrower than 32 bits.
enum class Precision : uint8_t { f32, tf32, bf16, int8 };

/// How constant matrices are stored.
enum class WeightFormat : uint8_t { keep, f16, bf16, int8, int4 };

/// Their names, in the same order.
inline const std::vector<std::string> precision_names{"f32", "tf32", "bf16", "int8"};
inline const std::vector<std::string> weight_format_names{"keep", "f16", "bf16", "int8", "int4"};

struct Gpu {
  /// The family of matrix instructions that one warp can issue.
  enum class Mma : uint8_t { none, mma_sync, mfma, wmma };

  std::string architecture;  ///< "sm_90" or "gfx942", say.
  bool emulated = false;     ///< Its source runs on the CPU, with that architecture's warps.

  [[nodiscard]] runtime::Vendor vendor() const;
  /// Whose API launches its kernels. The emulator has CUDA's, whichever GPU it acts as.
  [[nodiscard]] runtime::Vendor driver() const {
    return emulated ? runtime::Vendor::cuda : vendor();
  }
  /// The threads that run in step, and can read each other's registers.
  [[nodiscard]] int warp() const;
  [[nodiscard]] Mma mma() const;
  /// Its rows of the table of instructions.
  [[nodiscard]] Features features() const;
  /// Whether it has Hopper's wgmma and TMA.
  [[nodiscard]] bool has_wgmma() const;
  /// Whether a kernel may start before the one in front of it has ended.
  [[nodiscard]] bool has_dependent_launch() const;
  /// Of the usual device with this architecture. Schedules divide work by it, and so results never
  /// depend on the device that runs them.
  [[nodiscard]] int multiprocessors() const;
  /// The most that one block can have on every device that runs this architecture's code.
  [[nodiscard]] int max_shared_bytes() const;
};

/// Reads "cuda:sm_90", "cuda:sm_90a", "rocm:gfx942", "gpu-emulator" or "gpu-emulator:gfx942".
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
