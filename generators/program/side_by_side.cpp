#include <fusewright/generators/program/side_by_side.h>

#include <algorithm>

namespace fusewright {
namespace {

using runtime::Step;

/// Whether it is a loop that changes nothing of the executor's, and only runs kernels. It can then
/// run on any thread, and again after a failure.
bool is_plain_loop(const Plan& plan, const Plan::Step& step) {
  const auto is_plain = [](const Plan::Step& inner) {
    return inner.kind == Step::launch || inner.kind == Step::copy;
  };
  const auto is_block = [&](int buffer) {
    return plan.buffers[buffer].place == runtime::Storage::block;
  };
  return step.kind == Step::loop && step.control->control.value().defines.empty() &&
         step.work.flops != 0 && std::ranges::all_of(step.regions[0].steps, is_plain) &&
         std::ranges::none_of(step.buffers(), is_block);
}

bool writes_for(const Plan::Step& writer, const Plan::Step& other) {
  return std::ranges::find_first_of(writer.results, other.buffers()) != writer.results.end();
}

}  // namespace

void find_loops_side_by_side(Plan& plan) {
  // The output of a state may lie where its input does.
  if (plan.gpu || !plan.signature.states.empty()) return;
  for (auto first = plan.steps.begin(); first < plan.steps.end(); first += 1 + first->beside) {
    if (!is_plain_loop(plan, *first)) continue;
    for (auto next = first + 1; next < plan.steps.end(); ++next, ++first->beside) {
      const auto conflicts = [&](const Plan::Step& earlier) {
        return writes_for(earlier, *next) || writes_for(*next, earlier);
      };
      if (!is_plain_loop(plan, *next) || next->work.flops != first->work.flops ||
          std::any_of(first, next, conflicts)) {
        break;
      }
    }
    first->trip_flops = first->work.flops / max(first->control->control.value().trips, 1);
  }
}

}  // namespace fusewright
