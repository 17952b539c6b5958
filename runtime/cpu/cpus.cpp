#include <fusewright/runtime/cpu/cpus.h>

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace fusewright::runtime {
namespace {

using Mask = std::array<uint64_t, sizeof(cpu_set_t) / sizeof(uint64_t)>;
using Path = std::array<char, PATH_MAX>;

constinit std::array<std::atomic<uint64_t>, Mask().size()> seen_mask{};
constinit std::atomic<int> seen_count{0};

Mask mask_of(pid_t thread) {
  cpu_set_t set{};
  sched_getaffinity(thread, sizeof set, &set);
  return std::bit_cast<Mask>(set);
}

int count_at_load() {
  int count = 0;
  for (const uint64_t word : mask_of(getpid())) count += std::popcount(word);
  pthread_atfork(nullptr, nullptr, [] {
    for (std::atomic<uint64_t>& word : seen_mask) word = 0;
    seen_count = 0;
  });
  return count;
}

/// Once so many have been seen, there is no need to ask again.
const int all_cpus = count_at_load();

/// Field `field` of a one-line file of numbers, or 0 if it is absent or no number.
int64_t read_number(const char* folder, const char* name, int field) {
  Path text{};
  if (std::snprintf(text.data(), text.size(), "%s/%s", folder, name) >= PATH_MAX) return 0;
  FILE* file = std::fopen(text.data(), "re");
  if (file == nullptr) return 0;
  char* cursor = std::fgets(text.data(), text.size(), file);
  std::fclose(file);
  int64_t number = 0;
  for (int i = 0; cursor != nullptr && i <= field; ++i) number = std::strtoll(cursor, &cursor, 10);
  return number;
}

/// In a container the mount shows only the end of `group`'s path, and the rest does not exist.
int64_t least_quota(const char* root, const char* group, bool is_version_2) {
  Path folder{};
  const int mount = std::snprintf(folder.data(), folder.size(), "%s/sys/fs/cgroup%s", root,
                                  is_version_2 ? "" : "/cpu");
  if (mount >= PATH_MAX) return INT_MAX;
  std::snprintf(folder.data() + mount, folder.size() - mount, "%s", group);
  int64_t least = INT_MAX;
  for (;;) {
    const char* at = folder.data();
    const int64_t quota = read_number(at, is_version_2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
    const int64_t period =
        is_version_2 ? read_number(at, "cpu.max", 1) : read_number(at, "cpu.cfs_period_us", 0);
    if (quota > 0 && period > 0) least = std::min(least, (quota + period - 1) / period);
    char* slash = std::strrchr(folder.data() + mount, '/');
    if (slash == nullptr) return least;
    *slash = '\0';
  }
}

}  // namespace

int count_process_cpus() {
  const int known = seen_count.load(std::memory_order_relaxed);
  if (known >= std::max(all_cpus, 1)) return known;
  const Mask own = mask_of(0);
  const Mask main = known == 0 ? mask_of(getpid()) : own;
  int count = 0;
  for (size_t i = 0; i < own.size(); ++i) count += std::popcount(seen_mask[i] |= own[i] | main[i]);
  if (count == 0) count = static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
  return seen_count = count;
}

void adopt_process_cpus() {
  Mask mask;
  std::copy(seen_mask.begin(), seen_mask.end(), mask.begin());
  const auto set = std::bit_cast<cpu_set_t>(mask);
  sched_setaffinity(0, sizeof set, &set);
}

int cpus_in_quota(const char* root) {
  int64_t least = std::min(least_quota(root, "", true), least_quota(root, "", false));
  Path line{};
  std::snprintf(line.data(), line.size(), "%s/proc/self/cgroup", root);
  if (FILE* file = std::fopen(line.data(), "re")) {
    // Each line is number:controllers:path, and version 2 names no controller.
    while (std::fgets(line.data(), line.size(), file) != nullptr) {
      line[std::strcspn(line.data(), "\n")] = '\0';
      char* rest = line.data();
      strsep(&rest, ":");
      char* controllers = strsep(&rest, ":");
      while (rest != nullptr && controllers != nullptr) {
        const char* name = strsep(&controllers, ",");
        if (*name == '\0' || std::strcmp(name, "cpu") == 0)
          least = std::min(least, least_quota(root, rest, *name == '\0'));
      }
    }
    std::fclose(file);
  }
  return least == INT_MAX ? 0 : static_cast<int>(least);
}

}  // namespace fusewright::runtime
