#pragma once

#include <memory>

#include <fusewright/generators/kernel/compile_kernels.h>
#include <fusewright/runtime/program.h>

namespace fusewright {

/// A kernel's object file, linked into this process. Doing that here, and not through `cc -shared`,
/// lets a model run where no C toolchain is installed. It handles only what LLVM emits for a
/// kernel: position-independent code and constants that call our runtime and the C library.
class LoadedKernel {
 public:
  explicit LoadedKernel(const KernelObject& object);

  [[nodiscard]] runtime::KernelEntry entry() const { return entry_; }

 private:
  std::shared_ptr<void> memory_;
  runtime::KernelEntry entry_ = nullptr;
};

}  // namespace fusewright
