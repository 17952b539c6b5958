#include <fusewright/generators/program/tile_loops.h>

#include <algorithm>
#include <set>

namespace fusewright {

bool may_tile(const Plan& plan) { return !plan.gpu && plan.signature.states.empty(); }

std::vector<int> outer_buffers(const Plan& plan, int first, int end, const Uses& uses) {
  std::set<int> outer;
  for (int i = first; i < end; ++i) {
    for (const int buffer : plan.steps[i].buffers()) {
      const auto [earliest, latest] = uses.at(buffer);
      if (earliest < first || latest >= end ||
          plan.buffers[buffer].place != runtime::Storage::arena) {
        outer.insert(buffer);
      }
    }
  }
  return {outer.begin(), outer.end()};
}

bool is_border(const Plan& plan, int step) {
  return std::ranges::any_of(plan.tile_loops, [&](const Plan::TileLoop& loop) {
    return loop.kind != Plan::TileLoop::rows && (loop.first == step || loop.end == step);
  });
}

}  // namespace fusewright
