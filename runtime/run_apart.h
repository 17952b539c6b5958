#pragma once

#include <array>

#include <fusewright/runtime/cpu/thread_pool.h>
#include <fusewright/runtime/queue.h>

namespace fusewright::runtime {

/// Calls `task(i)` for each i below `count`, each with one thread for its kernels.
template <typename Task>
Status run_apart(int count, Task task) {
  const auto all = [](void** arguments) {
    const auto each = [](void* closure, int index, uint8_t* /*unused*/) {
      const int threads = set_callers_thread_count(1);
      const Status status = (*static_cast<Task*>(closure))(index);
      set_callers_thread_count(threads);
      return status == Status::ok ? 0 : 1;
    };
    return parallel_for(arguments[0], each, 0, *static_cast<int*>(arguments[1]), nullptr);
  };
  // As a kernel, it reports a worker's failure on the caller's thread.
  std::array<void*, 2> arguments{&task, &count};
  return Queue::host().run(all, arguments.data());
}

}  // namespace fusewright::runtime
