#include <fusewright/runtime/cpu/cpus.h>

#include <fusewright/generators/support/files.h>

#include "support.h"

namespace fusewright::test {
namespace {

int quota_with(const std::map<std::string, std::string>& files) {
  const ScratchDirectory root;
  for (const auto& [name, text] : files) {
    make_directories((root / name).parent_path());
    write_file(root / name, {text});
  }
  return runtime::cpus_in_quota(root.path().c_str());
}

TEST_SUITE("runtime") {
  TEST_CASE("the least quota of a cgroup and those above it counts") {
    CHECK(quota_with({}) == 0);
    CHECK(quota_with({{"sys/fs/cgroup/cpu.max", "250000 100000\n"}}) == 3);
    CHECK(quota_with({{"proc/self/cgroup", "0::/a.slice/b.slice/c.service\n"},
                      {"sys/fs/cgroup/a.slice/cpu.max", "800000 100000\n"},
                      {"sys/fs/cgroup/a.slice/b.slice/cpu.max", "200000 100000\n"},
                      {"sys/fs/cgroup/a.slice/b.slice/c.service/cpu.max", "max 100000\n"}}) == 2);
    CHECK(quota_with({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n"},
                      {"sys/fs/cgroup/cpu/other/cpu.cfs_quota_us", "100\n"},
                      {"sys/fs/cgroup/cpu/other/cpu.cfs_period_us", "100\n"},
                      {"sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "400\n"},
                      {"sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100\n"}}) == 4);
  }
}

}  // namespace
}  // namespace fusewright::test
