#include <algorithm>
#include <functional>
#include <limits>
#include <map>
#include <ranges>
#include <set>

#include <fusewright/generators/program/batch_axis.h>
#include <fusewright/generators/program/in_place.h>
#include <fusewright/generators/program/tile_loops.h>
#include <fusewright/schedules/cpu/traffic.h>

namespace fusewright {
namespace {

/// A launch that finds its code and its weights cold takes as long as moving so many bytes.
constexpr int64_t launch_bytes = 1 << 18;
/// So long does it take to hand work to other threads.
constexpr int64_t fork_bytes = 1 << 17;
/// Weights leave half of the last cache to the activations.
constexpr int64_t cached_bytes = last_cache_bytes / 2;
/// Threads that share a product lose about the time to move a byte for each so many operations.
constexpr int64_t flops_per_byte_saved = 32;

using Runs = std::vector<std::pair<int, int>>;

/// Weights that stay in the last cache from call to call are cheap to read again.
Dim cost_to_read_again(const Dim& bytes) { return bytes - min(bytes, cached_bytes) / 4 * 3; }

/// The longest row of steps from one on that can take the same slices of a batch.
class Stretch {
 public:
  Stretch(const Plan& plan, int first, const Uses& uses)
      : plan_(plan), uses_(uses), first_(first), end_(first) {
    for (const auto& [batch, slicing] : plan.steps[first].batches) {
      int end = first;
      while (end < std::ssize(plan.steps) && can_be_sliced(plan.steps[end], batch)) ++end;
      if (end > end_ || (end == end_ && slicing.interleaved.empty()))
        std::tie(batch_, end_) = std::pair(batch, end);
    }
  }

  [[nodiscard]] int end() const { return end_; }

  /// Each parallel loop, followed by those inside it.
  [[nodiscard]] std::vector<Plan::TileLoop> loops() const {
    std::vector<Plan::TileLoop> all;
    for (const auto& [start, stop] : parallel_runs()) {
      if (stop == start + 1 && !plan_.steps[start].is_plain_loop()) continue;
      // Only the many forks of a recurrent loop are worth a copy of what enters and leaves.
      const Plan::TileLoop parallel = loop(Plan::TileLoop::parallel, start, stop);
      if (parallel.interleaved.empty() ||
          std::any_of(plan_.steps.begin() + start, plan_.steps.begin() + stop,
                      std::mem_fn(&Plan::Step::is_plain_loop)))
        all.push_back(parallel);
      for (const auto& [first, end] : runs_in_turn(start, stop))
        all.push_back(loop(Plan::TileLoop::batch, first, end));
    }
    return all;
  }

 private:
  /// What tiles save for each item, and what each of them costs, as the bytes that take as long.
  struct Balance {
    Dim saved, spent;
  };

  /// What a step reads and writes.
  struct Traffic {
    Dim item, shared;
  };

  [[nodiscard]] Dim of_an_item(const Dim& all) const {
    return all.substitute({{batch_, 1}}) - all.substitute({{batch_, 0}});
  }
  [[nodiscard]] const Plan::Slicing& slicing_of(int step) const {
    return plan_.steps[step].batches.at(batch_);
  }

  [[nodiscard]] bool can_be_sliced(const Plan::Step& step, const std::string& batch) const {
    // Threads would all write a result that is the same for every item.
    const auto is_shared = [&](int result) {
      return !has_items(plan_.buffers[result].type, batch) &&
             (plan_.buffers[result].place != runtime::Storage::arena ||
              uses_.at(result).first != uses_.at(result).second);
    };
    return step.batches.contains(batch) && !has_blocks(plan_, step) &&
           std::ranges::none_of(step.results, is_shared);
  }

  [[nodiscard]] Traffic traffic_of(const Plan& plan, const Plan::Step& step) const {
    Dim bytes;
    for (const int buffer : step.variants.empty() ? step.buffers() : step.variants[0].buffers)
      bytes = bytes + bytes_of(plan.buffers[buffer].type);
    // A lookup reads only some rows of its table.
    return {of_an_item(bytes),
            (step.work.flops == 0 ? step.work.bytes : bytes).substitute({{batch_, 0}})};
  }

  [[nodiscard]] Balance in_turn(int step) const {
    const Traffic traffic = traffic_of(plan_, plan_.steps[step]);
    return {traffic.item, traffic.shared + launch_bytes};
  }

  /// Threads that keep to their own items pass no activations to each other, and do not wait for
  /// each other at the end of a kernel. But each reads all the weights.
  [[nodiscard]] Balance in_parallel(int step) const {
    const Traffic traffic = traffic_of(plan_, plan_.steps[step]);
    const Dim flops = plan_.steps[step].work.flops.substitute({{batch_, 1}});
    return {traffic.item + flops / flops_per_byte_saved, traffic.shared};
  }

  /// In each trip of a loop every thread reads all the weights again, but no work is handed over.
  [[nodiscard]] Dim cost_of_trips(const Plan::Step& loop) const {
    if (!loop.is_plain_loop()) return 0;
    const Plan& body = loop.regions[0];
    Dim weights;
    for (const Plan::Step& step : body.steps) {
      if (step.work.flops != 0) weights = weights + traffic_of(body, step).shared;
    }
    // Their size may depend on the number of the trip, which is no symbol outside.
    const auto bytes = static_cast<int64_t>(typical_value(weights));
    return loop.control->control.value().trips * (cost_to_read_again(bytes) - fork_bytes);
  }

  /// The runs of several steps in [`first`, `stop`) that gain from their start on, each of which
  /// ends where it has gained most.
  static Runs gaining_runs(int first, int stop, const std::function<double(int step)>& gain_of,
                           const std::function<bool(int step)>& may_cut_before) {
    Runs runs;
    while (first < stop) {
      int end = first + 1;
      double gain = 0;
      double most = 0;
      for (int i = first; i < stop && may_cut_before(first); ++i) {
        gain += gain_of(i);
        if (!may_cut_before(i + 1)) continue;
        if (gain < 0) break;
        if (gain > most) std::tie(most, end) = std::pair(gain, i + 1);
      }
      if (end > first + 1) runs.emplace_back(first, end);
      first = end;
    }
    return runs;
  }

  /// Divides the steps into runs that gain from one item for each thread, and the runs between
  /// those, which need more. No cut goes through an interleaved tensor, which would be copied.
  [[nodiscard]] Runs parallel_runs() const {
    std::set<int> cuts{first_, end_};
    for (int step = first_, reach = first_; step < end_; ++step) {
      if (step > reach) cuts.insert(step);
      for (const int buffer : slicing_of(step).interleaved | std::views::keys) {
        // No kernel takes an operand that is empty.
        if (uses_.contains(buffer)) reach = std::max(reach, uses_.at(buffer).second);
      }
    }
    const auto gain_of = [&](int step) {
      const auto [saved, spent] = in_parallel(step);
      return typical_value(saved - spent - cost_of_trips(plan_.steps[step]));
    };
    Runs runs;
    int rest = first_;
    for (const auto& [first, end] :
         gaining_runs(first_, end_, gain_of, [&](int step) { return cuts.contains(step); })) {
      if (rest < first) runs.emplace_back(rest, first);
      runs.emplace_back(first, end);
      rest = end;
    }
    if (rest < end_) runs.emplace_back(rest, end_);
    return runs;
  }

  /// Only kernels whose items each lie in one piece take them in turn.
  [[nodiscard]] Runs runs_in_turn(int start, int stop) const {
    const auto gain_of = [&](int step) {
      if (plan_.steps[step].is_plain_loop() || !slicing_of(step).interleaved.empty())
        return -std::numeric_limits<double>::infinity();
      // Weights come from further away than the activations of a small batch would.
      const Traffic traffic = traffic_of(plan_, plan_.steps[step]);
      return typical_value(traffic.item - 2 * traffic.shared - launch_bytes);
    };
    return gaining_runs(start, stop, gain_of, [](int /*step*/) { return true; });
  }

  /// Sorts the outer buffers that have items into those that a tile slices and those it copies.
  void divide_buffers(Plan::TileLoop& loop) const {
    std::map<int, Dim> runs;
    std::set<int> written;
    for (int i = loop.first; i < loop.end; ++i) {
      runs.insert(slicing_of(i).interleaved.begin(), slicing_of(i).interleaved.end());
      written.insert(plan_.steps[i].results.begin(), plan_.steps[i].results.end());
    }
    for (const int buffer : loop.outer) {
      if (runs.contains(buffer)) {
        const bool is_written = written.contains(buffer);
        loop.interleaved.push_back({buffer, runs.at(buffer),
                                    !is_written || uses_.at(buffer).first < loop.first,
                                    is_written});
      } else if (has_items(plan_.buffers[buffer].type, batch_)) {
        loop.sliced.push_back(buffer);
      }
    }
  }

  [[nodiscard]] Plan::TileLoop loop(Plan::TileLoop::Kind kind, int first, int end) const {
    Plan::TileLoop loop{kind, first, end, batch_, 1, outer_buffers(plan_, first, end, uses_)};
    divide_buffers(loop);
    const bool is_parallel = kind == Plan::TileLoop::parallel;
    Balance total;
    Dim trips;
    for (int i = first; i < end; ++i) {
      const auto [saved, spent] = is_parallel ? in_parallel(i) : in_turn(i);
      total = {total.saved + saved, total.spent + spent};
      trips = trips + cost_of_trips(plan_.steps[i]);
      loop.least_items = max(loop.least_items, slicing_of(i).least_items);
    }
    // The threads must also have enough to do that it repays waking them.
    if (is_parallel) total.spent = cost_to_read_again(total.spent) + trips + fork_bytes;
    // Symbolic items may prove so small that a tile needs several.
    loop.least_items = max(loop.least_items, ceil_div(total.spent, max(total.saved, 1)));
    return loop;
  }

  const Plan& plan_;
  const Uses& uses_;
  int first_, end_;
  std::string batch_;
};

}  // namespace

void tile_batches(Plan& plan) {
  if (!may_tile(plan)) return;
  // A check would end a run.
  hoist_checks(plan, plan.steps.begin());
  const Uses uses = first_and_last_uses(plan);
  for (int first = 0; first < std::ssize(plan.steps);) {
    const Stretch stretch(plan, first, uses);
    std::ranges::move(stretch.loops(), std::back_inserter(plan.tile_loops));
    first = std::max(stretch.end(), first + 1);
  }
}

}  // namespace fusewright
