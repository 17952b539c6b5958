#include <fusewright/generators/program/side_by_side.h>

#include <algorithm>

#include <fusewright/generators/program/tile_loops.h>

namespace fusewright {
namespace {

bool can_run_apart(const Plan& plan, const Plan::Step& step) {
  return step.is_plain_loop() && !has_blocks(plan, step);
}

bool writes_for(const Plan::Step& writer, const Plan::Step& other) {
  return std::ranges::find_first_of(writer.results, other.buffers()) != writer.results.end();
}

}  // namespace

void find_loops_side_by_side(Plan& plan) {
  if (!may_tile(plan)) return;
  for (auto first = plan.steps.begin(); first < plan.steps.end(); first += 1 + first->beside) {
    if (!can_run_apart(plan, *first)) continue;
    for (auto next = first + 1; next < plan.steps.end(); ++next, ++first->beside) {
      const auto conflicts = [&](const Plan::Step& earlier) {
        return writes_for(earlier, *next) || writes_for(*next, earlier);
      };
      if (!can_run_apart(plan, *next) ||
          is_border(plan, static_cast<int>(next - plan.steps.begin())) ||
          next->work.flops != first->work.flops || std::any_of(first, next, conflicts)) {
        break;
      }
    }
  }
}

}  // namespace fusewright
