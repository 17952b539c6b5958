#include <fusewright/runtime/weights_file.h>

#include <sys/mman.h>

#include "support.h"

namespace fusewright::test {
namespace {

TEST_SUITE("runtime") {
  TEST_CASE("the checksum of weights covers every byte, past 4 GB too") {
    constexpr int64_t bytes = (int64_t{1} << 32U) + 1;
    // Pages that are only read take no memory.
    void* zeros = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(zeros != MAP_FAILED);
    const uint64_t before = runtime::checksum_of_weights(zeros, bytes);
    static_cast<char*>(zeros)[40'000] = 1;
    CHECK(runtime::checksum_of_weights(zeros, bytes) != before);
    munmap(zeros, bytes);
  }
}

}  // namespace
}  // namespace fusewright::test
