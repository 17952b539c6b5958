#include <fusewright/generators/program/in_place.h>

#include <algorithm>
#include <set>

namespace fusewright {
namespace {

using runtime::Step;
using Steps = std::vector<Plan::Step>;

bool can_fail(const Plan::Step& step) {
  return step.kind != Step::launch && step.kind != Step::copy;
}

bool touches(const Plan::Step& step, int buffer) {
  return std::ranges::count(step.buffers(), buffer) > 0;
}

/// The first step that may overwrite what one of those states held before the call.
Steps::iterator first_overwrite(Plan& plan, const std::set<int>& presents) {
  return std::ranges::find_if(plan.steps, [&](const Plan::Step& step) {
    return step.kind == Step::launch && presents.contains(step.results[0]);
  });
}

/// Moves the checks after `first` before it, in order, for as long as they need nothing that is
/// written in between.
void hoist_checks(Plan& plan, Steps::iterator first) {
  std::set<int> written;
  for (auto step = first; step != plan.steps.end(); ++step) {
    if (!can_fail(*step)) {
      written.insert(step->results.begin(), step->results.end());
      written.insert(step->target);
      continue;
    }
    const auto is_written = [&](int buffer) { return written.contains(buffer); };
    if (step->kind != Step::check || std::ranges::any_of(step->buffers(), is_written)) return;
    std::rotate(first++, step, step + 1);
  }
}

}  // namespace

bool works_in_place(const Group& group, const std::optional<Gpu>& gpu) {
  const OpDef* op = group.anchor->op;
  return !group.anchor->control && op->in_place && (gpu ? op->gpu_schedule : op->schedule);
}

std::map<Value, Value> find_ties(const Graph& graph, const Grouping& grouping,
                                 const std::optional<Gpu>& gpu) {
  std::map<Value, Value> ties;
  for (const Group& group : grouping.groups) {
    std::map<Value, int> reads;
    for (const Node* node : group.nodes) {
      if (node->is_view()) continue;
      for (const Value& operand : node->operands) ++reads[storage_of(operand)];
    }
    for (const auto& [stored, count] : reads) ties.erase(stored);
    if (!works_in_place(group, gpu)) continue;
    const Value stored = storage_of(group.anchor->operands[0]);
    const Value result(*group.anchor, 0);
    if (reads[stored] == 1 && stored.node().op != nullptr &&
        bytes_of(stored.type()) == bytes_of(result.type())) {
      ties.emplace(stored, result);
    }
  }
  for (const GraphOutput& output : graph.outputs()) ties.erase(storage_of(output.value));
  return ties;
}

void plan_state(Plan& plan) {
  const Signature& signature = plan.signature;
  const auto count = static_cast<int>(signature.states.size());
  const int first_past = static_cast<int>(signature.inputs.size()) - count;
  const int first_present = first_past + static_cast<int>(signature.outputs.size());
  std::set<int> overwritten;
  for (int i = 0; i < count; ++i) {
    const auto reads_past = [&](const Plan::Step& step) { return touches(step, first_past + i); };
    const auto reader = std::ranges::find_if(plan.steps, reads_past);
    plan.states_in_place.push_back(std::ranges::count_if(plan.steps, reads_past) == 1 &&
                                   reader->kind == Step::copy &&
                                   reader->target == first_present + i);
    if (plan.states_in_place[i] && !signature.states[i].only_appends)
      overwritten.insert(first_present + i);
  }
  hoist_checks(plan, first_overwrite(plan, overwritten));
  // A GPU's kernels run ahead of its checks.
  const auto first = plan.gpu ? plan.steps.begin() : first_overwrite(plan, overwritten);
  if (std::any_of(first, plan.steps.end(), can_fail)) {
    for (const int present : overwritten) plan.states_in_place[present - first_present] = false;
  }
  std::erase_if(plan.steps, [&](const Plan::Step& step) {
    const int state = step.source - first_past;
    return step.kind == Step::copy && state >= 0 && state < count && plan.states_in_place[state];
  });
}

}  // namespace fusewright
