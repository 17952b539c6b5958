#include <fusewright/generators/tuning/child.h>

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <fstream>

#include <fusewright/dsl/error.h>
#include <fusewright/generators/support/process.h>

namespace fusewright {
namespace {

// The child's text starts with how it ended, and stops at a NUL.
constexpr char returned_mark = 'r';
constexpr char threw_mark = 't';
constexpr char system_mark = 's';

void limit_memory(int64_t bytes) {
  std::array<int64_t, 6> pages{};  // the last are those of data
  std::ifstream usage("/proc/self/statm");
  for (int64_t& count : pages) usage >> count;
  rlimit limit{};
  getrlimit(RLIMIT_DATA, &limit);
  limit.rlim_cur =
      std::min<rlim_t>(limit.rlim_cur, std::max(pages[0], pages[5]) * getpagesize() + bytes);
  setrlimit(RLIMIT_DATA, &limit);
}

[[noreturn]] void be_the_child(const std::function<std::string()>& work, int64_t bytes, int out) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(number, SIG_DFL);
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  if (bytes > 0) limit_memory(bytes);
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  std::string text;
  try {
    text = returned_mark + work();
  } catch (const std::bad_alloc&) {
    text = threw_mark + std::string("out of memory");
  } catch (const SystemError& error) {
    text = system_mark + std::string(error.what());
  } catch (const std::exception& error) {
    text = threw_mark + std::string(error.what());
  } catch (...) {
    text = threw_mark + std::string("an error from Halide");
  }
  _exit(write(out, text.c_str(), text.size() + 1) < 0 ? 1 : 0);
}

/// Returns false if the time ran out.
bool listen(int in, double seconds, std::string& text) {
  using Clock = std::chrono::steady_clock;
  const auto end = Clock::now() + std::chrono::duration<double>(seconds);
  std::array<char, 4096> buffer{};
  while (!text.ends_with('\0')) {
    const double left = std::chrono::duration<double, std::milli>(end - Clock::now()).count();
    if (left <= 0) return false;
    pollfd wanted{in, POLLIN, 0};
    if (poll(&wanted, 1, static_cast<int>(std::min(left + 1, 1e6))) <= 0) continue;
    const ssize_t got = read(in, buffer.data(), buffer.size());
    if (got == 0) break;
    if (got > 0) text.append(buffer.data(), got);
  }
  return true;
}

}  // namespace

ChildResult run_in_child(const std::function<std::string()>& work, const ChildLimits& limits) {
  const KeepExitStatuses keep;
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0)
    fail_on_system("cannot start a process: {}", std::strerror(errno));
  std::fflush(nullptr);
  const pid_t child = fork();
  const int error = errno;
  // Both do this, so that the group exists whichever runs first.
  if (child >= 0) setpgid(child, child);
  if (child == 0) be_the_child(work, limits.bytes, pipe[1]);
  close(pipe[1]);
  std::string text;
  const bool in_time = child < 0 || listen(pipe[0], limits.seconds, text);
  close(pipe[0]);
  if (child < 0) fail_on_system("cannot start a process: {}", std::strerror(error));
  kill(-child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }

  if (!in_time) return {ChildResult::timed_out, fmt::format("after {:g} seconds", limits.seconds)};
  if (!text.ends_with('\0')) {
    return {ChildResult::died, WIFSIGNALED(status)
                                   ? strsignal(WTERMSIG(status))
                                   : fmt::format("exit status {}", WEXITSTATUS(status))};
  }
  if (text[0] == system_mark) throw SystemError(text.substr(1, text.size() - 2));
  return {text[0] == returned_mark ? ChildResult::returned : ChildResult::threw,
          text.substr(1, text.size() - 2)};
}

}  // namespace fusewright
