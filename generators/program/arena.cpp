#include <fusewright/generators/program/arena.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>

namespace fusewright {
namespace {

struct Place {
  size_t slot = 0;
  Dim start, end;  // within the slot
};

/// A stretch of the arena that grows to hold any one buffer, and holds several where they are sure
/// to fit at all sizes.
struct Slot {
  /// Where `size` bytes would lie beside the buffers that are there.
  [[nodiscard]] std::optional<Dim> gap_for(const Dim& size) const {
    std::vector<Dim> starts{0};
    for (const auto& [buffer, place] : live) starts.push_back(place.end);
    for (const Dim& start : starts) {
      const auto is_clear = [&](const Place& other) {
        return (start - other.end).is_nonnegative() ||
               (other.start - start - size).is_nonnegative();
      };
      if ((bytes - start - size).is_nonnegative() &&
          std::ranges::all_of(live | std::views::values, is_clear)) {
        return start;
      }
    }
    return std::nullopt;
  }

  Dim bytes;
  double typical = 0;  // A poor match at this size wastes memory, but is still right.
  std::map<int, Place> live;
};

// Looking for a gap takes time that grows with the square of this.
constexpr size_t max_in_a_slot = 4;

/// The free slot that needs to grow least, and then the one that wastes least; but with `shares`, a
/// gap in another rather than any growth.
Place find_place(std::vector<Slot>& slots, const Dim& bytes, bool shares) {
  const double typical = typical_value(bytes);
  auto best = std::ranges::min_element(slots, {}, [&](const Slot& slot) {
    return std::tuple(!slot.live.empty(), std::max(typical - slot.typical, 0.0), slot.typical);
  });
  const bool is_free = best != slots.end() && best->live.empty();
  for (size_t i = 0; shares && !(is_free && best->typical >= typical) && i < slots.size(); ++i) {
    if (slots[i].typical <= typical || slots[i].live.size() >= max_in_a_slot) continue;
    if (const std::optional<Dim> start = slots[i].gap_for(bytes))
      return {i, *start, *start + bytes};
  }
  if (!is_free) best = slots.emplace(slots.end());
  best->bytes = max(best->bytes, bytes);
  best->typical = std::max(best->typical, typical);
  return {static_cast<size_t>(best - slots.begin()), 0, bytes};
}

/// For each step, the buffers that must exist while it runs. Each tile of a loop needs what
/// lies outside the loop, and loops that run side by side need all their buffers at once.
std::vector<std::vector<int>> buffers_in_use(const Plan& plan) {
  std::vector<std::vector<int>> uses;
  std::ranges::transform(plan.steps, std::back_inserter(uses), &Plan::Step::buffers);
  for (const Plan::TileLoop& loop : plan.tile_loops) {
    for (const int step : {loop.first, loop.end - 1}) uses[step] = joined(loop.outer, uses[step]);
  }
  for (size_t first = 0; first < uses.size(); ++first) {
    const size_t last = first + plan.steps[first].beside;
    for (size_t step = first + 1; step <= last; ++step)
      uses[first] = joined(uses[first], uses[step]);
    uses[last] = uses[first];
  }
  return uses;
}

using Sizes = std::map<int, Dim>;  // by buffer

/// Those of the buffers of that `kind` that have no position yet.
Sizes sizes_of(const Plan& plan, runtime::Storage::Place kind) {
  Sizes sizes;
  for (int i = 0; i < std::ssize(plan.buffers); ++i) {
    if (const Plan::Buffer& buffer = plan.buffers[i]; buffer.place == kind && buffer.position < 0)
      sizes[i] = aligned_bytes(buffer.type);
  }
  return sizes;
}

/// The place of each of the buffers with `sizes` that some step `uses`.
std::map<int, Place> share_slots(std::span<const std::vector<int>> uses, const Sizes& sizes,
                                 bool shares, std::vector<Slot>& slots) {
  std::map<int, size_t> last_use;
  for (size_t i = 0; i < uses.size(); ++i) {
    for (const int buffer : uses[i]) last_use[buffer] = i;
  }
  std::map<int, Place> places;
  for (size_t i = 0; i < uses.size(); ++i) {
    for (const int buffer : uses[i]) {
      if (!sizes.contains(buffer) || places.contains(buffer)) continue;
      const Place& place = places[buffer] = find_place(slots, sizes.at(buffer), shares);
      slots[place.slot].live[buffer] = place;
    }
    for (const int buffer : uses[i]) {
      if (sizes.contains(buffer) && last_use[buffer] == i)
        slots[places[buffer].slot].live.erase(buffer);
    }
  }
  return places;
}

/// Sets the offsets of those buffers, from `start` on. Returns the end of the last.
Dim lay_out(Plan& plan, std::span<const std::vector<int>> uses, const Sizes& sizes,
            const Dim& start) {
  std::vector<Slot> slots;
  const std::map<int, Place> places = share_slots(uses, sizes, true, slots);
  std::vector<Dim> offsets{start};
  for (const Slot& slot : slots) offsets.push_back(offsets.back() + slot.bytes);
  for (const auto& [buffer, place] : places)
    plan.buffers[buffer].offset = offsets[place.slot] + place.start;
  return offsets.back();
}

/// Even without items, a recurrent loop stores what it carries for all of them.
Dim items_with_room(const Plan::TileLoop& loop) { return max(loop.extent, 1); }

/// The tiles of a parallel loop are at different steps at one time, so they cannot share the usual
/// slots. What only the loop uses is laid out for one item, and each tile scales that to its own.
/// This takes those buffers out of the `sizes`, and puts their workspace in.
void plan_workspace(Plan& plan, Plan::TileLoop& loop, std::span<std::vector<int>> uses,
                    Sizes& sizes) {
  for (Plan::Interleaved& each : loop.interleaved) {
    each.copy = static_cast<int>(plan.buffers.size());
    plan.buffers.push_back({runtime::Storage::arena, plan.buffers[each.buffer].type});
    sizes[each.copy] = aligned_bytes(plan.buffers[each.copy].type);
    uses.front().push_back(each.copy);
    uses.back().push_back(each.copy);
  }
  const std::set<int> outer(loop.outer.begin(), loop.outer.end());
  Sizes of_an_item;
  for (const int buffer : uses | std::views::join) {
    if (outer.contains(buffer) || of_an_item.contains(buffer)) continue;
    of_an_item[buffer] = sizes.extract(buffer).mapped().substitute({{*loop.extent.symbol(), 1}});
    loop.inner.push_back(buffer);
  }
  const Dim bytes = lay_out(plan, uses, of_an_item, 0) * items_with_room(loop);
  loop.workspace = static_cast<int>(plan.buffers.size());
  plan.buffers.push_back({runtime::Storage::arena, {DType::u8, {bytes}}});
  sizes[loop.workspace] = bytes;
  uses.front().push_back(loop.workspace);
  uses.back().push_back(loop.workspace);
}

void plan_blocks(Plan& plan) {
  std::vector<Slot> slots;
  const Sizes sizes = sizes_of(plan, runtime::Storage::block);
  for (const auto& [buffer, place] : share_slots(buffers_in_use(plan), sizes, false, slots)) {
    plan.buffers[buffer].position = plan.blocks + static_cast<int>(place.slot);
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
  Sizes sizes = sizes_of(plan, runtime::Storage::arena);
  // The host reads what a GPU's checks found all at once, when it next has to wait.
  for (const Plan::Step& step : plan.steps) {
    if (!plan.gpu || step.kind != runtime::Step::check) continue;
    plan.buffers[step.target].offset = plan.fault_bytes;
    plan.fault_bytes += static_cast<int>(sizes.extract(step.target).mapped().value());
  }
  std::vector<std::vector<int>> uses = buffers_in_use(plan);
  for (Plan::TileLoop& loop : plan.tile_loops) {
    if (loop.kind == Plan::TileLoop::parallel)
      plan_workspace(plan, loop, std::span(uses).subspan(loop.first, loop.end - loop.first), sizes);
  }
  plan.arena_bytes = lay_out(plan, uses, sizes, plan.fault_bytes);
  for (const Plan::TileLoop& loop : plan.tile_loops) {
    for (const int buffer : loop.inner) {
      Dim& offset = plan.buffers[buffer].offset;
      offset = plan.buffers[loop.workspace].offset + offset * items_with_room(loop);
    }
  }
  plan_blocks(plan);
}

}  // namespace fusewright
