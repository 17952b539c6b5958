#pragma once

#include <cstdint>

namespace fusewright::runtime {

inline constexpr int max_threads = 256;

/// One iteration of a parallel loop, with the signature that Halide gives it. Returns 0 on success.
using Task = int (*)(void* user_context, int index, uint8_t* closure);

/// Runs `task` for each index in [first, first + count) and returns 0, or the status of a task that
/// failed. The process has one pool. A caller that finds it busy runs its loop alone, so nested and
/// concurrent loops never wait for each other.
int parallel_for(void* user_context, Task task, int first, int count, uint8_t* closure);

/// Whether this thread's loops, on our own pool, take their indices from the last to the first. A
/// loop that is run again in the other order starts on what the cache still holds. Returns the
/// setting before.
bool run_backwards(bool backwards);

/// While one lives, the workers that this thread's loops have woken do not go back to sleep.
class KeepWorkersAwake {
 public:
  KeepWorkersAwake();
  KeepWorkersAwake(const KeepWorkersAwake&) = delete;
  KeepWorkersAwake& operator=(const KeepWorkersAwake&) = delete;
  ~KeepWorkersAwake();
};

/// Threads of the caller's own. `run` must call `task(closure, i)` for each i below `count`, and
/// return when all are done.
struct CallersPool {
  void (*run)(void* pool, int count, void (*task)(void* closure, int index),
              void* closure) = nullptr;
  void* pool = nullptr;
};

/// Sends this thread's loops to `pool`, or with no `run` to our own. Returns the one before.
CallersPool use_pool(CallersPool pool);

/// The number of threads that a loop uses, the caller's included.
int thread_count();

/// Sets it for the whole process. 0 restores the default: FUSEWRIGHT_NUM_THREADS, or else the CPUs
/// that the process's affinity mask and cgroup quota give it.
void set_thread_count(int count);

/// Overrides that for the calls of this thread, unless it is 0. Returns the setting before.
int set_callers_thread_count(int count);

}  // namespace fusewright::runtime
