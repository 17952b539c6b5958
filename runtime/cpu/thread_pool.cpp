// A fork-join pool for loops that last microseconds. Each thread starts on a fixed share of the
// indices, so that it meets the same weights on every call, and then takes what others have left.
// The caller can finish a loop alone, so a worker that is asleep delays
// nothing.
#include <fusewright/runtime/cpu/thread_pool.h>

#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <climits>
#include <csignal>
#include <utility>

#include <fusewright/runtime/cpu/cpus.h>
#include <fusewright/runtime/cpu/enter_kernel.h>
#include <fusewright/runtime/environment.h>

namespace fusewright::runtime {
namespace {

// About 100 microseconds, which is longer than the gap between two calls in a row.
constexpr uint64_t spin_cycles = 300'000;

struct alignas(64) Share {
  std::atomic<int64_t> next{0};
  int64_t begin = 0, end = 0;
};

struct Loop {
  void* user_context = nullptr;
  Task task = nullptr;
  uint8_t* closure = nullptr;
  int threads = 0;
  bool backwards = false;
};

class Pool {
 public:
  /// False if another loop has the pool.
  bool try_run(const Loop& loop, int first, int count, int& status) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(loop.threads - 1);
    loop_ = loop;
    cpus_.store(count_process_cpus(), std::memory_order_relaxed);
    status_.store(0, std::memory_order_relaxed);
    for (int64_t t = 0; t < loop.threads; ++t) {
      shares_[t].begin = first + count * t / loop.threads;
      shares_[t].next.store(shares_[t].begin, std::memory_order_relaxed);
      shares_[t].end = first + count * (t + 1) / loop.threads;
    }
    gate_.store(open, std::memory_order_release);
    generation_.fetch_add(1);
    if (sleepers_.load() > 0) futex(FUTEX_WAKE_PRIVATE, INT_MAX);

    work(0);
    gate_.fetch_and(~open);
    const uint64_t start = __rdtsc();
    while (gate_.load(std::memory_order_acquire) != 0) {
      __rdtsc() - start < spin_cycles ? _mm_pause() : static_cast<void>(sched_yield());
    }
    status = status_.load(std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    return true;
  }

  /// Counts a call that is under way, and may run more loops; or with -1, its end.
  void count_call(int change) { calls_.fetch_add(change, std::memory_order_relaxed); }

  /// Ends the workers, unless a loop is running. Later loops run on their callers alone.
  void stop() {
    if (busy_.exchange(true, std::memory_order_acquire)) return;
    stopping_ = true;
    generation_.fetch_add(1);
    futex(FUTEX_WAKE_PRIVATE, INT_MAX);
    for (int i = 0; i < started_; ++i) pthread_join(workers_[i], nullptr);
  }

  /// A forked process has none of the workers, and starts its own.
  void forget_workers() {
    gate_ = 0;
    sleepers_ = 0;
    calls_ = 0;
    last_id_ = 0;
    started_ = 0;
    busy_ = false;
  }

 private:
  static constexpr uint32_t open = 1U << 31U;

  void start_workers(int wanted) {
    if (started_ >= wanted) return;
    // Workers inherit a full signal mask, and so never receive the host program's signals.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    size_t stack_bytes = 0;
    pthread_attr_getstacksize(&attributes, &stack_bytes);
    pthread_attr_setstacksize(&attributes, std::max(stack_bytes, kernel_stack_bytes));
    const auto body = [](void* pool) -> void* {
      static_cast<Pool*>(pool)->serve();
      return nullptr;
    };
    while (started_ < wanted && pthread_create(&workers_[started_], &attributes, body, this) == 0)
      ++started_;
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
  }

  /// A thread inherits the MXCSR and the affinity of the one that starts it, and keeps neither.
  void serve() {
    _mm_setcsr(ieee_mxcsr);
    const int self = last_id_.fetch_add(1) + 1;
    for (int cpus = 0;;) {
      const uint32_t seen = generation_.load();
      if (stopping_) return;
      if (const int now = cpus_.load(std::memory_order_relaxed); std::exchange(cpus, now) != now)
        adopt_process_cpus();
      if (enter()) {
        if (self < loop_.threads) work(self);
        gate_.fetch_sub(1, std::memory_order_release);
      }
      await_change(seen, self < thread_count() ? spin_cycles : 0);
    }
  }

  bool enter() {
    uint32_t gate = gate_.load(std::memory_order_relaxed);
    while ((gate & open) != 0) {
      if (gate_.compare_exchange_weak(gate, gate + 1, std::memory_order_acquire)) return true;
    }
    return false;
  }

  void await_change(uint32_t seen, uint64_t patience) {
    const uint64_t start = __rdtsc();
    while (generation_.load(std::memory_order_acquire) == seen) {
      if (__rdtsc() - start < patience) {
        _mm_pause();
      } else if (patience > 0 && calls_.load(std::memory_order_relaxed) > 0) {
        sched_yield();
      } else {
        sleepers_.fetch_add(1);
        futex(FUTEX_WAIT_PRIVATE, seen);
        sleepers_.fetch_sub(1);
      }
    }
  }

  void work(int self) {
    for (int offset = 0; offset < loop_.threads; ++offset) {
      Share& share = shares_[(self + offset) % loop_.threads];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t next = share.next.fetch_add(1, std::memory_order_relaxed);
        if (next >= share.end) break;
        const int64_t index = loop_.backwards ? share.begin + share.end - 1 - next : next;
        const int status = loop_.task(loop_.user_context, static_cast<int>(index), loop_.closure);
        if (status != 0) status_.store(status, std::memory_order_relaxed);
      }
    }
  }

  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &generation_, operation, value, nullptr, nullptr, 0);
  }

  std::array<Share, max_threads> shares_;
  std::atomic<uint32_t> generation_{0};  // counts loops; workers sleep on it
  std::atomic<uint32_t> gate_{0};        // `open` while workers may join, plus those inside
  std::atomic<int> sleepers_{0};
  std::atomic<int> calls_{0};
  std::atomic<int> status_{0};
  Loop loop_;
  std::atomic<int> last_id_{0};
  int started_ = 0;
  std::array<pthread_t, max_threads> workers_{};
  std::atomic<int> cpus_{0};  // of the process, at the last loop
  std::atomic<bool> stopping_{false};
  std::atomic<bool> busy_{false};
};

constinit Pool pool;
const int watches_forks = pthread_atfork(nullptr, nullptr, [] { pool.forget_workers(); });
constinit std::atomic<int> chosen_threads{0};       // by the user, or else 0
constinit std::atomic<int> max_default_threads{0};  // 0 until the quota has been read

// After `dlclose` the workers' code is gone. This runs before the allocator's own destructor.
[[gnu::destructor(102)]] void stop_workers() { pool.stop(); }

constinit thread_local CallersPool callers_pool;
constinit thread_local int callers_threads = 0;
constinit thread_local bool runs_backwards = false;

/// The pool learns of a call only at its first parallel loop, so a tiny call shares no cache line.
constinit thread_local struct {
  int depth = 0;
  bool is_counted = false;
} current_call;

int run_on(const CallersPool& callers, const Loop& loop, int first, int count) {
  struct Job {
    const Loop& loop;
    int first;
    std::atomic<int> status{0};
  } job{loop, first};
  const auto task = [](void* closure, int index) {
    Job& own = *static_cast<Job*>(closure);
    // A pool need not be reentrant, so a loop inside a task stays on its thread.
    const CallersPool outer =
        use_pool({[](void*, int inner, void (*each)(void*, int), void* state) {
          for (int i = 0; i < inner; ++i) each(state, i);
        }});
    const int status = enter_kernel(
        [&] { return own.loop.task(own.loop.user_context, own.first + index, own.loop.closure); });
    if (status != 0) own.status = status;
    use_pool(outer);
  };
  count == 1 ? task(&job, 0) : callers.run(callers.pool, count, task, &job);
  return job.status;
}

}  // namespace

int thread_count() {
  if (callers_threads > 0) return callers_threads;
  if (const int count = chosen_threads.load(std::memory_order_relaxed); count > 0) return count;
  int most = max_default_threads.load(std::memory_order_relaxed);
  if (most == 0) {
    if (int unset = 0, asked = read_environment().threads; asked > 0)
      return chosen_threads.compare_exchange_strong(unset, asked) ? asked : unset;
    const int quota = cpus_in_quota();
    max_default_threads = most = quota > 0 ? std::min(quota, max_threads) : max_threads;
  }
  return std::min(count_process_cpus(), most);
}

void set_thread_count(int count) {
  max_default_threads = 0;
  chosen_threads = std::clamp(count, 0, max_threads);
}

int set_callers_thread_count(int count) {
  return std::exchange(callers_threads, std::clamp(count, 0, max_threads));
}

KeepWorkersAwake::KeepWorkersAwake() { ++current_call.depth; }

KeepWorkersAwake::~KeepWorkersAwake() {
  if (--current_call.depth == 0 && std::exchange(current_call.is_counted, false))
    pool.count_call(-1);
}

CallersPool use_pool(CallersPool pool) { return std::exchange(callers_pool, pool); }

bool run_backwards(bool backwards) { return std::exchange(runs_backwards, backwards); }

int parallel_for(void* user_context, Task task, int first, int count, uint8_t* closure) {
  const Loop loop{user_context, task, closure, std::min(count, thread_count()), runs_backwards};
  if (callers_pool.run != nullptr && count > 0)
    return run_on(CallersPool(callers_pool), loop, first, count);
  if (loop.threads > 1 && current_call.depth > 0 && !std::exchange(current_call.is_counted, true))
    pool.count_call(1);
  int status = 0;
  if (loop.threads > 1 && pool.try_run(loop, first, count, status)) return status;
  for (int i = 0; i < count && status == 0; ++i)
    status = task(user_context, first + (loop.backwards ? count - 1 - i : i), closure);
  return status;
}

}  // namespace fusewright::runtime
