#include <fusewright/generators/arena.h>

#include <algorithm>
#include <map>
#include <set>

namespace fusewright {
namespace {

/// A stretch of the arena that holds one buffer at a time.
struct Slot {
  Dim bytes;
  double typical = 0;  // A poor match at this size wastes memory, but is still right.
  bool taken = false;
};

/// The free slot that needs to grow least, and then the one that wastes least.
size_t take_slot(std::vector<Slot>& slots, const Dim& bytes) {
  const double typical = typical_value(bytes);
  auto best = std::ranges::min_element(slots, {}, [&](const Slot& slot) {
    return std::tuple(slot.taken, std::max(typical - slot.typical, 0.0), slot.typical);
  });
  if (best == slots.end() || best->taken) best = slots.emplace(slots.end());
  *best = {max(best->bytes, bytes), std::max(best->typical, typical), true};
  return best - slots.begin();
}

/// The slot of each buffer of `place` that has no position yet.
std::map<int, size_t> share_slots(const Plan& plan, runtime::Storage::Place place,
                                  std::vector<Slot>& slots) {
  std::map<int, const Plan::Step*> last_use;
  for (const Plan::Step& step : plan.steps) {
    for (const int buffer : step.buffers()) last_use[buffer] = &step;
    // The host reads what a GPU's check found only when it next has to wait.
    if (plan.gpu && step.kind == runtime::Step::check) last_use[step.target] = nullptr;
  }
  std::map<int, size_t> slot_of;
  for (const Plan::Step& step : plan.steps) {
    std::vector<int> buffers = step.buffers();
    std::erase_if(buffers, [&](int b) {
      return plan.buffers[b].place != place || plan.buffers[b].position >= 0;
    });
    for (const int buffer : buffers) {
      if (slot_of.contains(buffer)) continue;
      slot_of[buffer] = take_slot(slots, aligned_bytes(plan.buffers[buffer].type));
    }
    for (const int buffer : buffers) slots[slot_of[buffer]].taken = last_use[buffer] != &step;
  }
  return slot_of;
}

void plan_blocks(Plan& plan) {
  std::vector<Slot> slots;
  for (const auto& [buffer, slot] : share_slots(plan, runtime::Storage::block, slots)) {
    plan.buffers[buffer].position = plan.blocks + static_cast<int>(slot);
  }
  plan.blocks += static_cast<int>(slots.size());
  std::set<int> written;
  for (Plan::Step& step : plan.steps) {
    std::ranges::copy_if(step.buffers(), std::back_inserter(step.blocks), [&](int buffer) {
      return plan.buffers[buffer].place == runtime::Storage::block && written.insert(buffer).second;
    });
  }
}

}  // namespace

void plan_arena(Plan& plan) {
  std::vector<Slot> slots;
  const std::map<int, size_t> slot_of = share_slots(plan, runtime::Storage::arena, slots);
  std::vector<Dim> offsets{0};
  for (const Slot& slot : slots) offsets.push_back(offsets.back() + slot.bytes);
  for (const auto& [buffer, slot] : slot_of) plan.buffers[buffer].offset = offsets[slot];
  plan.arena_bytes = offsets.back();
  plan_blocks(plan);
}

}  // namespace fusewright
