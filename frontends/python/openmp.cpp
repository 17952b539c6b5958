#include <fusewright/frontends/python/openmp.h>

#include <atomic>
#include <bit>
#include <vector>

namespace fusewright::python {
namespace {

using Parallel = void (*)(void (*region)(void*), void* closure, unsigned threads, unsigned flags);
using ThreadNumber = int (*)();

/// As on our own pool, each thread starts on a fixed share of the indices, so that it meets the
/// same weights on every call, and then takes what others have left.
struct Loop {
  struct alignas(64) Share {
    std::atomic<int> taken{0};
  };

  void work() {
    const int64_t threads = std::ssize(shares);
    const int self = thread_number();
    for (int offset = 0; offset < threads; ++offset) {
      const int64_t owner = (self + offset) % threads;
      const int64_t begin = count * owner / threads;
      const int64_t size = count * (owner + 1) / threads - begin;
      std::atomic<int>& taken = shares[owner].taken;
      while (taken.load(std::memory_order_relaxed) < size) {
        const int place = taken.fetch_add(1, std::memory_order_relaxed);
        if (place < size) task(closure, static_cast<int>(begin + place));
      }
    }
  }

  ThreadNumber thread_number;
  int count;
  void (*task)(void*, int);
  void* closure;
  std::vector<Share> shares;
};

/// Even a short loop takes the whole team, since libgomp ends the threads that a region leaves out.
void run_on_team(void* openmp, int count, void (*task)(void*, int), void* closure) {
  const auto [parallel, thread_number] = *static_cast<const OpenMp*>(openmp);
  const int threads = runtime::thread_count();
  Loop loop{std::bit_cast<ThreadNumber>(thread_number), count, task, closure,
            std::vector<Loop::Share>(threads)};
  const auto region = [](void* own) { static_cast<Loop*>(own)->work(); };
  std::bit_cast<Parallel>(parallel)(region, &loop, threads, 0);
}

}  // namespace

CallersTeam::CallersTeam(int threads, const std::optional<OpenMp>& openmp)
    : openmp_(openmp.value_or(OpenMp{})),
      outer_threads_(runtime::set_callers_thread_count(threads)),
      outer_pool_(runtime::use_pool(
          {openmp && runtime::thread_count() > 1 ? run_on_team : nullptr, &openmp_})) {}

CallersTeam::~CallersTeam() {
  runtime::use_pool(outer_pool_);
  runtime::set_callers_thread_count(outer_threads_);
}

}  // namespace fusewright::python
