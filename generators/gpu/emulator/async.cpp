#include <fusewright/generators/gpu/emulator/async.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <fusewright/generators/gpu/emulator/grid.h>
#include <fusewright/generators/gpu/emulator/layouts.h>
#include <fusewright/generators/gpu/emulator/protocol.h>

namespace fusewright::emulator {
namespace {

constexpr size_t chunk_bytes = 16;

struct Copy {
  void* to;
  const void* from;  // null for zeros
};

/// The `cp.async` of one thread, counted from the start of the block.
struct Copies {
  std::deque<Copy> pending;
  size_t landed = 0;
  std::deque<size_t> group_ends;

  [[nodiscard]] size_t started() const { return landed + pending.size(); }
};

struct Barrier {
  int count = 0;
  int arrivals_left = 0;
  int64_t bytes_left = 0;
  int phase = 0;
  std::deque<std::function<void()>> in_flight;  // Each lands a copy and tells the barrier.
  std::vector<int> waiting;
};

std::array<Copies, max_threads> copies;
std::map<const u64*, Barrier> barriers;
std::unordered_set<uintptr_t> unfenced;  // chunks; kept only in blocks that have mbarriers

void land(Copies& own, size_t end) {
  for (; own.landed < end; ++own.landed, own.pending.pop_front()) {
    const auto [to, from] = own.pending.front();
    from == nullptr ? std::memset(to, 0, chunk_bytes) : std::memcpy(to, from, chunk_bytes);
    if (!barriers.empty()) unfenced.insert(reinterpret_cast<uintptr_t>(to) / chunk_bytes);
  }
}

Barrier& barrier_at(const u64* address) {
  const auto found = barriers.find(address);
  if (found == barriers.end()) fw_emulator_fault("an mbarrier is used before it is initialized");
  return found->second;
}

void update(Barrier& barrier, int arrivals, int64_t bytes) {
  barrier.arrivals_left -= arrivals;
  barrier.bytes_left += bytes;
  if (barrier.arrivals_left < 0) fw_emulator_fault("an mbarrier has more arrivals than its count");
  if (barrier.arrivals_left > 0 || barrier.bytes_left != 0) return;
  barrier.arrivals_left = barrier.count;
  ++barrier.phase;
  wake(barrier.waiting);
}

void start(Barrier& barrier, std::function<void()> landing) {
  barrier.waiting.empty() ? static_cast<void>(barrier.in_flight.emplace_back(std::move(landing)))
                          : landing();
}

void copy_box(u8* to, const TensorMap& map, const std::array<i32, 4>& at) {
  const uint32_t row_bytes = map.box[0] * map.element_bytes;
  const uint32_t start = fw_emulator_shared_address(to);
  const auto is_inside = [&](int axis, int64_t offset) {
    return at[axis] + offset >= 0 && static_cast<uint64_t>(at[axis] + offset) < map.extents[axis];
  };
  for (uint32_t row = 0; row < map.box[1]; ++row) {
    const auto* from = map.base + (int64_t{at[1]} + row) * map.strides[0] + at[2] * map.strides[1] +
                       at[3] * map.strides[2] + int64_t{at[0]} * map.element_bytes;
    std::array<u32, 32> words{};
    if (is_inside(0, 0) && is_inside(1, row) && is_inside(2, 0) && is_inside(3, 0)) {
      const size_t bytes =
          std::min<uint64_t>(map.box[0], map.extents[0] - at[0]) * map.element_bytes;
      require_addressable(from, bytes);
      std::memcpy(words.data(), from, bytes);
    }
    for (u32& word : words) {
      if (map.rounds_to_tf32 && (word & 0x7fffffff) < 0x7f800000)
        word = (word + 0x1000) & 0xffffe000;
    }
    for (uint32_t byte = 0; byte < row_bytes; byte += chunk_bytes) {
      std::memcpy(to + (swizzle(map.swizzle_bytes, start + row * row_bytes + byte) - start),
                  &words[byte / 4], chunk_bytes);
    }
  }
}

}  // namespace

void end_async_copies() {
  for (const auto& [address, barrier] : barriers) {
    if (barrier.bytes_left != 0) fw_emulator_fault("the block ends while a TMA copy is in flight");
  }
  for (Copies& own : copies) {
    if (!own.pending.empty()) fw_emulator_fault("the block ends while a cp.async is in flight");
    own.landed = 0;
    own.group_ends.clear();
  }
  barriers.clear();
  unfenced.clear();
}

void require_fenced(const void* address) {
  if (!unfenced.empty() && unfenced.contains(reinterpret_cast<uintptr_t>(address) / chunk_bytes)) {
    fw_emulator_fault("wgmma reads what cp.async wrote, with no fence.proxy.async between them");
  }
}

}  // namespace fusewright::emulator

using namespace fusewright::emulator;

void fw_emulator_cp_async(void* to, const void* from, bool valid) {
  if (!valid) from = nullptr;
  if ((reinterpret_cast<uintptr_t>(to) | reinterpret_cast<uintptr_t>(from)) % chunk_bytes != 0) {
    fw_emulator_fault("a cp.async is misaligned");
  }
  require_addressable(to, chunk_bytes);
  if (valid) require_addressable(from, chunk_bytes);
  std::memset(to, 0xff, chunk_bytes);
  copies[current_thread()].pending.push_back({to, from});
}

void fw_emulator_cp_async_commit() {
  Copies& own = copies[current_thread()];
  own.group_ends.push_back(own.started());
}

void fw_emulator_cp_async_wait(i32 pending) {
  Copies& own = copies[current_thread()];
  for (; std::ssize(own.group_ends) > pending; own.group_ends.pop_front())
    land(own, own.group_ends.front());
}

void fw_emulator_mbarrier_init(u64* barrier, i32 count) {
  require_addressable(barrier, sizeof *barrier);
  barriers[barrier] = {count, count};
}

void fw_emulator_mbarrier_arrive(u64* barrier, i32 expected_bytes) {
  update(barrier_at(barrier), 1, expected_bytes);
  reschedule();
}

void fw_emulator_mbarrier_arrive_after_copies(u64* barrier) {
  Barrier& target = barrier_at(barrier);
  Copies& own = copies[current_thread()];
  start(target, [&target, &own, end = own.started()] {
    land(own, end);
    update(target, 1, 0);
  });
}

void fw_emulator_mbarrier_wait(u64* barrier, i32 parity) {
  Barrier& target = barrier_at(barrier);
  while (target.phase % 2 == parity) {
    if (target.in_flight.empty()) {
      park(target.waiting);
    } else {
      target.in_flight.front()();
      target.in_flight.pop_front();
    }
  }
}

void fw_emulator_tma_load(void* to, const FwTensorMap* map, u64* barrier, const i32* coordinates) {
  TensorMap own;
  std::memcpy(static_cast<void*>(&own), map, sizeof own);
  const int64_t bytes = int64_t{own.box[0]} * own.box[1] * own.element_bytes;
  if (fw_emulator_shared_address(to) % 128 != 0 ||
      coordinates[0] * own.element_bytes % chunk_bytes != 0) {
    fw_emulator_fault("a TMA copy is misaligned");
  }
  require_addressable(to, bytes);
  std::memset(to, 0xff, bytes);
  Barrier& target = barrier_at(barrier);
  start(target, [=, &target,
                 at = std::array{coordinates[0], coordinates[1], coordinates[2], coordinates[3]}] {
    copy_box(static_cast<u8*>(to), own, at);
    update(target, 0, -bytes);
  });
}

void fw_emulator_fence_proxy_async() {
  if (!unfenced.empty()) unfenced.clear();
}
