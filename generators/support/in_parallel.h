#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <future>
#include <thread>
#include <vector>

namespace fusewright {

/// Calls `work(i)` for each i below `count`, on as many threads as there are cores.
inline void in_parallel(size_t count, const std::function<void(size_t)>& work) {
  constexpr unsigned max_threads = 16;
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t i = next++; i < count; i = next++) work(i);
  };
  const unsigned cores = std::clamp(std::thread::hardware_concurrency(), 1U, max_threads);
  std::vector<std::future<void>> threads(std::min<size_t>(cores, count));
  for (auto& thread : threads) thread = std::async(std::launch::async, take_turns);
  for (auto& thread : threads) thread.get();
}

}  // namespace fusewright
