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

/// The step that copies `input` to `output`, if nothing before it touches the output.
const Plan::Step* copy_between(const Plan& plan, int input, int output) {
  const auto first = std::ranges::find_if(
      plan.steps, [&](const Plan::Step& step) { return touches(step, output); });
  const bool is_copy = first != plan.steps.end() && first->kind == Step::copy &&
                       first->source == input && first->target == output;
  return is_copy ? &*first : nullptr;
}

bool is_used_after(const Plan& plan, const Plan::Step* step, int buffer) {
  return std::any_of(step + 1, plan.steps.data() + plan.steps.size(),
                     [&](const Plan::Step& later) { return touches(later, buffer); });
}

bool reads(const Group& group, Value stored) {
  return std::ranges::count(group.inputs, stored, storage_of) > 0;
}

}  // namespace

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

bool works_in_place(const Group& group, const std::optional<Gpu>& gpu) {
  const OpDef* op = group.anchor->op;
  return !group.anchor->control && op->in_place && (gpu ? op->gpu_schedule : op->schedule);
}

std::vector<const Group*> readers_first(const Grouping& grouping, const std::optional<Gpu>& gpu) {
  std::vector<const Group*> order;
  order.reserve(grouping.groups.size());
  for (const Group& group : grouping.groups) order.push_back(&group);
  for (const Group& update : grouping.groups) {
    if (!works_in_place(update, gpu)) continue;
    const Value stored = storage_of(update.anchor->operands[0]);
    const auto first = std::ranges::find(order, &update);
    // A control node may define symbols, so nothing moves across one.
    auto end = std::find_if(first, order.end(), [](auto* group) { return group->anchor->control; });
    while (!reads(**(end - 1), stored)) --end;

    std::set<Value> later;
    std::set<const Group*> waiting;
    for (const Group* group : std::ranges::subrange(first, end)) {
      const auto is_later = [&](Value input) { return later.contains(storage_of(input)); };
      if (group != &update && std::ranges::none_of(group->inputs, is_later)) continue;
      later.insert(group->outputs.begin(), group->outputs.end());
      waiting.insert(group);
    }
    std::stable_partition(first, end, [&](const Group* group) { return !waiting.contains(group); });
  }
  return order;
}

std::map<Value, Value> find_ties(const Graph& graph, const std::vector<const Group*>& order,
                                 const std::optional<Gpu>& gpu) {
  std::map<Value, Value> ties;
  for (const Group* each : order) {
    const Group& group = *each;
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

std::vector<int> carried_in_place(const Plan& body, int carried) {
  std::vector<int> in_place;
  for (int input = 0; input < carried; ++input) {
    const int output = input + static_cast<int>(body.signature.inputs.size());
    const Plan::Step* copy = copy_between(body, input, output);
    if (copy != nullptr && !is_used_after(body, copy, input)) in_place.push_back(input);
  }
  return in_place;
}

std::vector<int> collect_without_copies(Plan& body, int carried) {
  const int inputs = static_cast<int>(body.signature.inputs.size());
  std::vector<int> sources = axis_range(carried, static_cast<int>(body.signature.outputs.size()));
  for (int& port : sources) {
    const auto copy = std::ranges::find_if(body.steps, [&](const Plan::Step& step) {
      return step.kind == Step::copy && step.updater == nullptr && step.target == inputs + port &&
             step.source >= inputs && step.source < inputs + port;
    });
    if (copy == body.steps.end()) continue;
    port = copy->source - inputs;
    body.steps.erase(copy);
  }
  return sources;
}

int updated_into(const Plan& plan, int input) {
  const auto copy = std::ranges::find_if(plan.steps, [&](const Plan::Step& step) {
    return step.updater != nullptr && step.source == input;
  });
  return copy != plan.steps.end() && plan.buffers[copy->target].place == runtime::Storage::output &&
                 copy_between(plan, input, copy->target) == &*copy &&
                 !is_used_after(plan, &*copy, input)
             ? copy->target
             : -1;
}

void plan_state(Plan& plan) {
  const Signature& signature = plan.signature;
  const auto count = static_cast<int>(signature.states.size());
  const int first_past = static_cast<int>(signature.inputs.size()) - count;
  const int first_present = first_past + static_cast<int>(signature.outputs.size());
  std::set<int> overwritten;
  for (int i = 0; i < count; ++i) {
    // What is appended lies beyond all that the other readers see.
    const Plan::Step* copy = copy_between(plan, first_past + i, first_present + i);
    plan.states_in_place.push_back(copy != nullptr && (signature.states[i].only_appends ||
                                                       !is_used_after(plan, copy, first_past + i)));
    if (plan.states_in_place[i] && !signature.states[i].only_appends)
      overwritten.insert(first_present + i);
  }
  hoist_checks(plan, first_overwrite(plan, overwritten));
  if (std::any_of(first_overwrite(plan, overwritten), plan.steps.end(), can_fail)) {
    for (const int present : std::exchange(overwritten, {}))
      plan.states_in_place[present - first_present] = false;
  }
  std::erase_if(plan.steps, [&](const Plan::Step& step) {
    const int state = step.source - first_past;
    return step.kind == Step::copy && state >= 0 && state < count && plan.states_in_place[state] &&
           step.target == first_present + state;
  });
  const auto first = first_overwrite(plan, overwritten);
  if (first != plan.steps.end() && std::any_of(plan.steps.begin(), first, can_fail))
    plan.first_overwrite = static_cast<int>(first - plan.steps.begin());
}

void reuse_operands(Plan& plan) {
  const Uses uses = first_and_last_uses(plan);
  std::map<int, int> taken;  // by the result that takes it
  const auto current = [&](int buffer) {
    return taken.contains(buffer) ? taken.at(buffer) : buffer;
  };
  const auto is_scratch = [&](int buffer) {
    return plan.buffers[buffer].place == runtime::Storage::arena;
  };
  for (int i = 0; i < std::ssize(plan.steps); ++i) {
    Plan::Step& step = plan.steps[i];
    for (const int operand : step.overwritable) {
      const int result = step.results.at(0);
      if (is_scratch(operand) && is_scratch(result) && uses.at(operand).second == i &&
          uses.at(result).first == i)
        taken.emplace(result, current(operand));
    }
    step.rename_buffers(current);
  }
}

std::map<const Node*, std::string> remaining_copies(Plan& plan) {
  std::map<const Node*, std::string> copies;
  const auto add_from = [&](const Plan& each, const std::vector<int>& in_place) {
    const auto first_state = std::ssize(each.signature.inputs) - std::ssize(each.signature.states);
    for (const Plan::Step& step : each.steps) {
      if (step.updater == nullptr || std::ranges::count(in_place, step.source) > 0) continue;
      const runtime::Storage::Place place = each.buffers[step.source].place;
      const bool is_input = place == runtime::Storage::input;
      const char* reason = "it is still needed afterwards";
      if (place == runtime::Storage::weights) {
        reason = "it is a constant";
      } else if (is_input && &each == &plan && step.source < first_state) {
        reason = "it is an input, and no state";
      } else if (is_input && &each == &plan && !is_used_after(each, &step, step.source)) {
        reason = "a call that fails afterwards must leave the state as it was";
      }
      copies[step.updater] = fmt::format("{:?} is copied before it is updated, because {}",
                                         step.updater->operands[0].label(), reason);
    }
  };
  add_from(plan, {});
  for (const Plan* each : with_regions(plan)) {
    for (const Plan::Step& step : each->steps) {
      for (const Plan& region : step.regions) add_from(region, step.in_place);
    }
  }
  return copies;
}

}  // namespace fusewright
