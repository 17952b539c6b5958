#include <unistd.h>

#include <chrono>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/kernel/compile_kernels.h>

namespace fusewright {

Progress progress_on_stderr() {
  if (isatty(STDERR_FILENO) != 0) {
    return [](int done, int total) {
      fmt::print(stderr, "\rcompiling kernels: {} of {}{}", done, total,
                 done == total ? "\r\033[K" : "");
    };
  }
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds interval(3);
  return [due = Clock::now() + interval](int done, int total) mutable {
    if (Clock::now() < due) return;
    fmt::print(stderr, "compiling kernels: {} of {}\n", done, total);
    due = Clock::now() + interval;
  };
}

}  // namespace fusewright
