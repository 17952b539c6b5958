#include <fusewright/generators/support/scratch_on_signal.h>

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>

namespace fusewright {
namespace {

// A signal handler may take no lock and allocate nothing.
constinit std::array<std::atomic<const char*>, 64> live{};
constinit pid_t owner = 0;

void remove_directory(const char* path) {
  const int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  alignas(dirent64) std::array<char, 4096> entries{};
  for (ssize_t got = 0; (got = getdents64(folder, entries.data(), entries.size())) > 0;) {
    for (ssize_t at = 0; at < got;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
      unlinkat(folder, entry->d_name, 0);
      at += entry->d_reclen;
    }
  }
  close(folder);
  rmdir(path);
}

void on_signal(int number) {
  for (const std::atomic<const char*>& slot : live) {
    const char* path = slot;
    if (path != nullptr && getpid() == owner) remove_directory(path);
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void replace(const char* old, const char* path) {
  for (std::atomic<const char*>& slot : live) {
    if (const char* expected = old; slot.compare_exchange_strong(expected, path)) return;
  }
}

}  // namespace

void remove_scratch_on_signals() {
  owner = getpid();
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    if (std::signal(number, on_signal) == SIG_IGN) std::signal(number, SIG_IGN);
  }
}

void remember_scratch(const char* path) { replace(nullptr, path); }
void forget_scratch(const char* path) { replace(path, nullptr); }

}  // namespace fusewright
