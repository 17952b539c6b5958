#include <fusewright/runtime/cpu/enter_kernel.h>

#include <HalideRuntime.h>
#include <pthread.h>
#include <ucontext.h>

#include <cstdint>
#include <utility>

#include <fusewright/runtime/cpu/kernel_imports.h>

namespace fusewright::runtime {
namespace {

// Halide keeps a buffer of up to 16 KB on the stack, and a kernel has at most a few dozen.
constexpr size_t enough_stack = size_t{512} << 10U;

struct Stack {
  void* lowest = nullptr;
  size_t bytes = 0;
  bool is_known = false;
};

struct Call {
  int (*code)(void*);
  void* closure;
  int status = 0;
};

constinit thread_local Stack stack;
constinit thread_local Call* waiting_call = nullptr;

/// False on a fiber too, whose stack has an unknown size.
bool has_enough_stack() {
  if (pthread_attr_t attributes; !std::exchange(stack.is_known, true) &&
                                 pthread_getattr_np(pthread_self(), &attributes) == 0) {
    pthread_attr_getstack(&attributes, &stack.lowest, &stack.bytes);
    pthread_attr_destroy(&attributes);
  }
  const uintptr_t left = reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) -
                         reinterpret_cast<uintptr_t>(stack.lowest);
  return left >= enough_stack && left <= stack.bytes;
}

[[gnu::noinline]] int call_on_lent_stack(Call call) {
  void* memory = fusewright_malloc(nullptr, kernel_stack_bytes);
  if (memory == nullptr) return halide_error_code_out_of_memory;
  ucontext_t caller;
  ucontext_t callee;
  getcontext(&callee);
  callee.uc_stack = {.ss_sp = memory, .ss_size = kernel_stack_bytes};
  callee.uc_link = &caller;
  const auto start = [] {
    Call& own = *waiting_call;
    own.status = own.code(own.closure);
  };
  makecontext(&callee, start, 0);
  const Stack own = std::exchange(stack, {memory, kernel_stack_bytes, true});
  waiting_call = &call;
  swapcontext(&caller, &callee);
  waiting_call = nullptr;
  stack = own;
  fusewright_free(nullptr, memory);
  return call.status;
}

}  // namespace

int enter_kernel(int (*code)(void*), void* closure) {
  const IeeeMode mode;
  return has_enough_stack() ? code(closure) : call_on_lent_stack({code, closure});
}

}  // namespace fusewright::runtime
