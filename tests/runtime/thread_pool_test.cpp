#include <fusewright/runtime/cpu/thread_pool.h>

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <fstream>
#include <thread>

#include <fusewright/runtime/cpu/cpus.h>
#include <fusewright/runtime/cpu/kernel_imports.h>

#include "support.h"

namespace fusewright::test {
namespace {

template <typename Body>
int for_each(int first, int count, Body body) {
  const runtime::Task task = [](void* context, int i, uint8_t*) {
    return (*static_cast<Body*>(context))(i);
  };
  return runtime::parallel_for(&body, task, first, count, nullptr);
}

TEST_SUITE("runtime") {
  TEST_CASE("a parallel loop runs each index once, also when nested") {
    for (const int threads : {1, 2, 7}) {
      runtime::set_thread_count(threads);
      for (int count = 0; count < 200; ++count) {
        std::vector<std::atomic<int>> visits(count);
        const int status = for_each(-5, count, [&](int i) {
          return for_each(0, 3, [&](int) { return ++visits[i + 5] > 3 ? 1 : 0; });
        });
        REQUIRE(status == 0);
        REQUIRE(std::ranges::all_of(visits, [](const std::atomic<int>& n) { return n == 3; }));
      }
      CHECK(for_each(0, 100, [](int i) { return i == 77 ? -11 : 0; }) == -11);
    }
    runtime::set_thread_count(0);
  }

  TEST_CASE("a worker that comes late takes no index of the next loop for one of its own") {
    // There are more workers than CPUs, and each loop is shared in another way than the last.
    for (int round = 0; round < 50'000; ++round) {
      runtime::set_thread_count(2 + round % 5);
      const int count = 2 + round % 11;
      std::vector<int> visits(count);
      REQUIRE(for_each(round, count, [&](int i) { return visits.at(i - round)++; }) == 0);
      REQUIRE(std::ranges::count(visits, 1) == count);
    }
    runtime::set_thread_count(0);
  }

  TEST_CASE("a process that is forked during a loop runs none of that loop") {
    runtime::set_thread_count(2);
    const pid_t parent = getpid();
    std::atomic<bool> has_started = false;
    std::atomic<bool> may_end = false;
    std::thread caller([&] {
      for_each(0, 100, [&](int) {
        if (getpid() != parent) _exit(1);
        has_started = true;
        while (!may_end) std::this_thread::yield();
        return 0;
      });
    });
    while (!has_started) std::this_thread::yield();
    const pid_t child = fork();
    if (child == 0) {
      // The first worker looks for a loop while the others are being started.
      runtime::set_thread_count(runtime::max_threads);
      _exit(for_each(0, runtime::max_threads, [](int) { return 0; }));
    }
    may_end = true;
    caller.join();
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    runtime::set_thread_count(0);
  }

  TEST_CASE("a loop that runs backwards has the same indices, from the last") {
    CHECK(!runtime::run_backwards(true));
    for (const int threads : {1, 3}) {
      runtime::set_thread_count(threads);
      std::vector<int> order(7);
      std::atomic<int> next = 0;
      for_each(-2, 7, [&](int i) {
        order.at(next++) = i;
        return 0;
      });
      if (threads > 1) std::ranges::sort(order, std::greater());
      CHECK(order == std::vector{4, 3, 2, 1, 0, -1, -2});
    }
    CHECK(runtime::run_backwards(false));
    runtime::set_thread_count(0);
  }

  TEST_CASE("within a call, a worker does not sleep between loops") {
    // With fewer CPUs than threads, a worker always sleeps.
    if (runtime::count_process_cpus() < 2 || runtime::cpus_in_quota() == 1) return;
    runtime::set_thread_count(2);
    const pid_t caller = gettid();
    std::atomic<pid_t> worker = 0;
    const auto state_after_a_gap = [&] {
      for_each(0, 2, [&](int) {
        if (gettid() != caller) worker = gettid();
        while (worker == 0) std::this_thread::yield();
        return 0;
      });
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
      std::string word;
      std::ifstream stat(fmt::format("/proc/self/task/{}/stat", worker.exchange(0)));
      stat >> word >> word >> word;
      return word;
    };
    CHECK(state_after_a_gap() == "S");
    {
      const runtime::KeepWorkersAwake call;
      CHECK(state_after_a_gap() == "R");
    }
    runtime::set_thread_count(0);
  }

  TEST_CASE("a kernel's scratch memory is reused, and exhaustion is no crash") {
    const auto allocate_two = [] {
      void* outer = fusewright_malloc(nullptr, 1 << 20);
      void* inner = fusewright_malloc(nullptr, 1 << 12);
      static_cast<char*>(outer)[0]++;
      const char mark = static_cast<char*>(outer)[0];
      fusewright_free(nullptr, inner);
      fusewright_free(nullptr, outer);
      return mark;
    };
    const char first = allocate_two();
    CHECK(allocate_two() == static_cast<char>(first + 1));
    CHECK(fusewright_malloc(nullptr, size_t{1} << 60U) == nullptr);
  }
}

}  // namespace
}  // namespace fusewright::test
