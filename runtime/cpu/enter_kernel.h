// What a kernel needs of a thread that is not ours.
#pragma once

#include <xmmintrin.h>

#include <cstddef>

namespace fusewright::runtime {

/// The stack of a worker, and the one that is lent to a thread whose own is too small.
inline constexpr size_t kernel_stack_bytes = size_t{2} << 20U;

/// MXCSR as a process starts: round to nearest, keep subnormals, and mask all exceptions.
inline constexpr unsigned ieee_mxcsr = 0x1f80;

/// Gives the thread that MXCSR for a scope.
class IeeeMode {
 public:
  IeeeMode() {
    if (differs()) _mm_setcsr(ieee_mxcsr);
  }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;
  ~IeeeMode() {
    if (differs()) _mm_setcsr(callers_);
  }

 private:
  [[nodiscard]] bool differs() const { return (callers_ & ~_MM_EXCEPT_MASK) != ieee_mxcsr; }

  unsigned callers_ = _mm_getcsr();
};

/// Calls `code(closure)` in that mode and with enough stack, whatever the thread has. Returns its
/// status, or Halide's for want of memory.
int enter_kernel(int (*code)(void* closure), void* closure);

template <typename Code>
int enter_kernel(Code code) {
  return enter_kernel([](void* closure) { return (*static_cast<Code*>(closure))(); }, &code);
}

}  // namespace fusewright::runtime
