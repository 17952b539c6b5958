// A fork-join pool for loops that last microseconds. Each thread starts on a fixed share of the
// indices, so that it meets the same weights on every call, and then takes what others have left.
// The caller can finish a loop alone, so a worker that is asleep delays nothing.
//
// A loop costs what it takes to pass cache lines between cores, one after the other. So the caller
// writes one line to start it, and a share's counters are never reset: they number the indices of
// all loops in turn, as tickets.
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
  std::atomic<int64_t> next_ticket{0};
  std::atomic<int64_t> done{0};
};

struct Loop {
  void* user_context = nullptr;
  Task task = nullptr;
  uint8_t* closure = nullptr;
  int first = 0;
  bool backwards = false;
};

/// How a loop is shared. The tickets of each share start at `first_ticket`.
struct Split {
  [[nodiscard]] int64_t begin(int share) const { return count * share / threads; }
  [[nodiscard]] int64_t size(int share) const { return begin(share + 1) - begin(share); }

  int64_t first_ticket, count;
  int threads;
};

/// What the workers watch. A late one may read it while the next loop is posted.
class alignas(64) Notice {
 public:
  void post(const Loop& posted, const Split& split) {
    first_ticket_.store(0, std::memory_order_relaxed);
    loop = posted;
    count_.store(static_cast<int>(split.count), std::memory_order_release);
    threads_.store(split.threads, std::memory_order_release);
    first_ticket_.store(split.first_ticket, std::memory_order_release);
  }

  /// That of some loop, which may be over. One that was torn has no threads.
  [[nodiscard]] Split split() const {
    const Split read{first_ticket_.load(std::memory_order_acquire),
                     count_.load(std::memory_order_acquire),
                     threads_.load(std::memory_order_acquire)};
    const bool is_whole = first_ticket_.load(std::memory_order_relaxed) == read.first_ticket;
    return is_whole && read.first_ticket != 0 ? read : Split{};
  }

  Loop loop;                            // Only the holder of a ticket may read it.
  std::atomic<uint32_t> generation{0};  // It counts loops, and workers sleep on it.
  std::atomic<int> cpus{0};             // of the process, at the last loop

 private:
  std::atomic<int64_t> first_ticket_{0};
  std::atomic<int> count_{0}, threads_{0};
};
static_assert(sizeof(Notice) == 64);

class Pool {
 public:
  /// False if another loop has the pool.
  bool try_run(const Loop& loop, int count, int threads, int& status) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    start_workers(threads - 1);
    const Split split{last_ticket_ + 1, count, threads};
    last_ticket_ += count;
    for (int t = 0; t < threads; ++t)
      awaited_[t] = shares_[t].done.load(std::memory_order_relaxed) + split.size(t);
    notice_.cpus.store(count_process_cpus(), std::memory_order_relaxed);
    notice_.post(loop, split);
    notice_.generation.fetch_add(1);
    if (sleepers_.load() > 0) futex(FUTEX_WAKE_PRIVATE, INT_MAX);

    work(0, split);
    const uint64_t start = __rdtsc();
    for (int t = 0; t < threads; ++t) {
      while (shares_[t].done.load(std::memory_order_acquire) != awaited_[t])
        __rdtsc() - start < spin_cycles ? _mm_pause() : static_cast<void>(sched_yield());
    }
    status = status_.exchange(0, std::memory_order_relaxed);
    busy_.store(false, std::memory_order_release);
    return true;
  }

  /// Counts a call that is under way, and may run more loops; or with -1, its end.
  void count_call(int change) { calls_.fetch_add(change, std::memory_order_relaxed); }

  /// Ends the workers, unless a loop is running. Later loops run on their callers alone.
  void stop() {
    if (busy_.exchange(true, std::memory_order_acquire)) return;
    stopping_ = true;
    notice_.generation.fetch_add(1);
    futex(FUTEX_WAKE_PRIVATE, INT_MAX);
    for (int i = 0; i < started_; ++i) pthread_join(workers_[i], nullptr);
  }

  /// A forked process has none of the workers, and starts its own. They must not find the tickets
  /// of a loop that was running in the parent.
  void forget_workers() {
    notice_.post({}, {});
    status_ = 0;
    sleepers_ = 0;
    calls_ = 0;
    last_id_ = 0;
    started_ = 0;
    busy_ = false;
  }

 private:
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
      const uint32_t seen = notice_.generation.load();
      if (stopping_) return;
      if (const int now = notice_.cpus.load(std::memory_order_relaxed);
          std::exchange(cpus, now) != now)
        adopt_process_cpus();
      if (const Split split = notice_.split(); self < split.threads) work(self, split);
      await_change(seen, self < thread_count() ? spin_cycles : 0);
    }
  }

  void await_change(uint32_t seen, uint64_t patience) {
    const uint64_t start = __rdtsc();
    while (notice_.generation.load(std::memory_order_acquire) == seen) {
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

  /// A loop that is over has no tickets left, and one is not over while a ticket is held.
  void work(int self, const Split& split) {
    for (int offset = 0; offset < split.threads; ++offset) {
      const int owner = (self + offset) % split.threads;
      Share& share = shares_[owner];
      const int64_t begin = split.begin(owner);
      const int64_t size = split.size(owner);
      int64_t done = 0;
      for (int64_t next = share.next_ticket.load(std::memory_order_relaxed);
           next < split.first_ticket + size;) {
        const int64_t ticket = std::max(next, split.first_ticket);
        if (!share.next_ticket.compare_exchange_weak(next, ticket + 1, std::memory_order_relaxed))
          continue;
        const Loop& loop = notice_.loop;
        const int64_t place = ticket - split.first_ticket;
        const int64_t index = loop.first + begin + (loop.backwards ? size - 1 - place : place);
        const int status = loop.task(loop.user_context, static_cast<int>(index), loop.closure);
        if (status != 0) status_.store(status, std::memory_order_relaxed);
        ++done;
        next = ticket + 1;
      }
      if (done > 0) share.done.fetch_add(done, std::memory_order_release);
    }
  }

  void futex(int operation, uint32_t value) {
    syscall(SYS_futex, &notice_.generation, operation, value, nullptr, nullptr, 0);
  }

  std::array<Share, max_threads> shares_;
  Notice notice_;
  // A worker does not touch what follows while it keeps up with the loops.
  std::atomic<bool> busy_{false};
  std::atomic<int> sleepers_{0};
  std::atomic<int> calls_{0};
  std::atomic<int> status_{0};
  int64_t last_ticket_ = 0;
  std::array<int64_t, max_threads> awaited_{};  // what each share has done when the loop is over
  std::atomic<int> last_id_{0};
  int started_ = 0;
  std::array<pthread_t, max_threads> workers_{};
  std::atomic<bool> stopping_{false};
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

int run_on(const CallersPool& callers, const Loop& loop, int count) {
  struct Job {
    const Loop& loop;
    std::atomic<int> status{0};
  } job{loop};
  const auto task = [](void* closure, int index) {
    Job& own = *static_cast<Job*>(closure);
    // A pool need not be reentrant, so a loop inside a task stays on its thread.
    const CallersPool outer =
        use_pool({[](void*, int inner, void (*each)(void*, int), void* state) {
          for (int i = 0; i < inner; ++i) each(state, i);
        }});
    const int status = enter_kernel([&] {
      return own.loop.task(own.loop.user_context, own.loop.first + index, own.loop.closure);
    });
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
  const Loop loop{user_context, task, closure, first, runs_backwards};
  const int threads = std::min(count, thread_count());
  if (callers_pool.run != nullptr && count > 0)
    return run_on(CallersPool(callers_pool), loop, count);
  if (threads > 1 && current_call.depth > 0 && !std::exchange(current_call.is_counted, true))
    pool.count_call(1);
  int status = 0;
  if (threads > 1 && pool.try_run(loop, count, threads, status)) return status;
  for (int i = 0; i < count && status == 0; ++i)
    status = task(user_context, first + (loop.backwards ? count - 1 - i : i), closure);
  return status;
}

}  // namespace fusewright::runtime
