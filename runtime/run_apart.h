#pragma once

#include <array>
#include <atomic>
#include <cstdio>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// Calls `task(i)` for each i below `count`, each with one thread for its kernels. The first
/// failure is reported on the caller's thread, with its message.
template <typename Task>
Status run_apart(int count, Task task) {
  struct Job {
    Task& task;
    std::atomic<Status> status = Status::ok;
    std::array<char, longest_error> message{};
  } job{task};
  const auto each = [](void* closure, int index, uint8_t* /*unused*/) {
    Job& shared = *static_cast<Job*>(closure);
    const int threads = set_callers_thread_count(1);
    const Status status = shared.task(index);
    set_callers_thread_count(threads);
    if (Status none = Status::ok;
        status != Status::ok && shared.status.compare_exchange_strong(none, status)) {
      std::snprintf(shared.message.data(), shared.message.size(), "%s", last_error());
    }
    return 0;
  };
  // A thread of the caller's pool may need a stack lent to it.
  if (parallel_for(&job, each, 0, count, nullptr) != 0) return out_of_memory_for_context();
  return job.status == Status::ok ? Status::ok : fail(job.status, "%s", job.message.data());
}

}  // namespace fusewright::runtime
