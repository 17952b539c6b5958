#include <fusewright/generators/program/tile_loops.h>

#include <algorithm>
#include <map>
#include <set>

#include <fusewright/dsl/analysis/batchwise.h>
#include <fusewright/generators/program/in_place.h>

namespace fusewright {
namespace {

/// A launch that finds its code and its weights cold takes as long as moving so many bytes.
constexpr int64_t launch_bytes = 1 << 18;
/// So long does it take to hand work to other threads.
constexpr int64_t fork_bytes = 1 << 17;
/// A share of the last cache that weights can count on.
constexpr int64_t cached_bytes = 1 << 23;
/// Threads that share a product lose about the time to move a byte for each so many operations.
constexpr int64_t flops_per_byte_saved = 32;

/// The axis along which a tensor holds one whole item after another, if it has just one such.
std::optional<int> axis_of_items(const Shape& shape, const std::string& batch) {
  const Axes axes = axes_with(shape, batch);
  if (axes.size() != 1 || shape[axes[0]] != shape[axes[0]].substitute({{batch, 1}}) * batch)
    return std::nullopt;
  return axes[0];
}

/// Whether a tensor is the same for all items, or else a slice of them is a run of its memory.
bool can_be_sliced(const Shape& shape, const std::string& batch) {
  return axes_with(shape, batch).empty() || axis_of_items(shape, batch) == 0;
}

/// Inside a kernel the batch may lie on any axis, as it does where attention takes apart a
/// transposed product of queries, keys and values.
bool can_be_sliced(const Node& node, const std::string& batch) {
  if (!node.symbols().contains(batch) && std::ranges::none_of(node.operands, [&](Value operand) {
        return bytes_of(operand.type()).symbols().contains(batch);
      })) {
    return true;
  }
  const Shape& shape = node.types[0].shape;
  const std::optional<int> axis = axis_of_items(shape, batch);
  if (!axis || node.op->in_place) return false;
  if (!node.is_view()) return std::ranges::count(node.access.batchwise, *axis) > 0;
  const Shape& stored = node.operands[0].shape();
  const std::optional<int> before = axis_of_items(stored, batch);
  return before && product(only(stored, axis_range(0, *before))) ==
                       product(only(shape, axis_range(0, *axis)));
}

/// What a step reads and writes.
struct Traffic {
  Traffic(const Plan& plan, const Plan::Step& step) {
    const std::string& batch = step.batch.value();
    for (const int buffer : step.variants.front().buffers) {
      const Dim bytes = bytes_of(plan.buffers[buffer].type);
      shared = shared + bytes.substitute({{batch, 0}});
      item = item + bytes.substitute({{batch, 1}}) - bytes.substitute({{batch, 0}});
    }
    // A lookup reads only some rows of its table.
    if (step.work.flops == 0) shared = step.work.bytes.substitute({{batch, 0}});
  }

  Dim item, shared;
};

bool has_blocks(const Plan& plan, const Plan::Step& step) {
  return std::ranges::any_of(step.buffers(), [&](int buffer) {
    return plan.buffers[buffer].place == runtime::Storage::block;
  });
}

/// The end of the steps from `first` on that can take the same slices of the batch.
int sliceable_end(const Plan& plan, int first) {
  const auto differs = [&](const Plan::Step& step) {
    return !step.batch || has_blocks(plan, step) || step.batch != plan.steps[first].batch;
  };
  return static_cast<int>(std::find_if(plan.steps.begin() + first, plan.steps.end(), differs) -
                          plan.steps.begin());
}

/// What tiles save for each item, and what each of them costs, as the bytes that take as long.
struct Balance {
  Dim saved, spent;
};

Balance in_turn(const Plan& plan, const Plan::Step& step) {
  const Traffic traffic(plan, step);
  return {traffic.item, traffic.shared + launch_bytes};
}

/// Threads that keep to their own items pass no activations to each other, and do not wait for each
/// other at the end of a kernel. But each reads all the weights.
Balance in_parallel(const Plan& plan, const Plan::Step& step) {
  const Traffic traffic(plan, step);
  const Dim flops = step.work.flops.substitute({{step.batch.value(), 1}});
  return {traffic.item + flops / flops_per_byte_saved, traffic.shared};
}

using Runs = std::vector<std::pair<int, int>>;

/// The runs of several steps in [`first`, `stop`) that gain from their start on, each of which ends
/// where it has gained most.
Runs gaining_runs(int first, int stop, const std::function<double(int step)>& gain_of) {
  Runs runs;
  while (first < stop) {
    int end = first + 1;
    double gain = 0;
    double most = 0;
    for (int i = first; i < stop && gain >= 0; ++i) {
      gain += gain_of(i);
      if (gain > most) std::tie(most, end) = std::pair(gain, i + 1);
    }
    if (end > first + 1) runs.emplace_back(first, end);
    first = end;
  }
  return runs;
}

using Uses = std::map<int, std::pair<int, int>>;

/// The buffers that the steps from `first` up to `end` share with the caller or with other steps.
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

Plan::TileLoop batch_loop(const Plan& plan, Plan::TileLoop::Kind kind, int first, int end,
                          const Uses& uses) {
  const bool is_parallel = kind == Plan::TileLoop::parallel;
  Balance total;
  for (int i = first; i < end; ++i) {
    const auto [saved, spent] = (is_parallel ? in_parallel : in_turn)(plan, plan.steps[i]);
    total = {total.saved + saved, total.spent + spent};
  }
  // Weights that stay in the last cache from call to call are cheap to read again. The threads must
  // also have enough to do that it repays waking them.
  if (is_parallel) total.spent = total.spent - min(total.spent, cached_bytes) / 4 * 3 + fork_bytes;
  const std::string& batch = plan.steps[first].batch.value();
  // Symbolic items may prove so small that a tile needs several.
  Plan::TileLoop loop{kind,
                      first,
                      end,
                      batch,
                      ceil_div(total.spent, max(total.saved, 1)),
                      outer_buffers(plan, first, end, uses)};
  std::ranges::copy_if(loop.outer, std::back_inserter(loop.sliced), [&](int buffer) {
    return bytes_of(plan.buffers[buffer].type).symbols().contains(batch);
  });
  return loop;
}

/// Divides the steps that can be sliced into runs that gain from one item for each thread, and the
/// runs between those, which need more.
Runs parallel_runs(const Plan& plan) {
  const auto gain_of = [&](int step) {
    const auto [saved, spent] = in_parallel(plan, plan.steps[step]);
    return typical_value(saved - spent);
  };
  Runs runs;
  for (int start = 0; start < std::ssize(plan.steps);) {
    const int stop = sliceable_end(plan, start);
    int rest = start;
    for (const auto& [first, end] : gaining_runs(start, stop, gain_of)) {
      if (rest < first) runs.emplace_back(rest, first);
      runs.emplace_back(first, end);
      rest = end;
    }
    if (rest < stop) runs.emplace_back(rest, stop);
    start = std::max(stop, start + 1);
  }
  return runs;
}

/// A run of steps over the same rows, each of which reads what the one before it wrote.
class RowRun {
 public:
  RowRun(const Plan& plan, int first, int64_t cache_bytes)
      : plan_(plan), first_(first), end_(first), cache_bytes_(cache_bytes) {}

  /// Takes the next step, if it belongs, and leaves a tile enough of the cache.
  bool extend() {
    if (end_ == std::ssize(plan_.steps)) return false;
    const Plan::Step& step = plan_.steps[end_];
    if (!step.rows || has_blocks(plan_, step) || (end_ > first_ && !follows(step))) return false;
    std::map<int, bool> is_sliced = is_sliced_;
    for (const int buffer : step.variants.front().buffers) {
      const bool own = step.sliced.contains(buffer);
      if (is_sliced.try_emplace(buffer, own).first->second != own) return false;
    }
    if (tile_rows(is_sliced) < least_tile_rows) return false;
    is_sliced_ = std::move(is_sliced);
    ++end_;
    return true;
  }

  [[nodiscard]] int end() const { return end_; }

  [[nodiscard]] Plan::TileLoop loop(const Uses& uses) const {
    Plan::TileLoop loop{Plan::TileLoop::rows,
                        first_,
                        end_,
                        rows(),
                        tile_rows(is_sliced_),
                        outer_buffers(plan_, first_, end_, uses)};
    std::ranges::copy_if(loop.outer, std::back_inserter(loop.sliced), [&](int buffer) {
      return is_sliced_.contains(buffer) && is_sliced_.at(buffer);
    });
    return loop;
  }

 private:
  /// With fewer, a launch and its last register tile would count.
  static constexpr int least_tile_rows = 72;

  [[nodiscard]] const Dim& rows() const { return plan_.steps[first_].rows.value(); }

  [[nodiscard]] bool follows(const Plan::Step& step) const {
    const auto is_border = [&](const Plan::TileLoop& loop) {
      return loop.kind != Plan::TileLoop::rows && (loop.first == end_ || loop.end == end_);
    };
    return step.rows == rows() && step.sliced.contains(plan_.steps[end_ - 1].results[0]) &&
           std::ranges::none_of(plan_.tile_loops, is_border);
  }

  /// As many as fit in three quarters of the cache, beside the weights.
  [[nodiscard]] int64_t tile_rows(const std::map<int, bool>& is_sliced) const {
    double room = 0.75 * static_cast<double>(cache_bytes_);
    double row = 0;
    for (const auto& [buffer, has_rows] : is_sliced) {
      const double bytes = typical_value(bytes_of(plan_.buffers[buffer].type));
      has_rows ? row += bytes / typical_value(rows()) : room -= bytes;
    }
    return static_cast<int64_t>(room / std::max(row, 1.0));
  }

  const Plan& plan_;
  int first_, end_;
  int64_t cache_bytes_;
  std::map<int, bool> is_sliced_;  // by buffer
};

/// A state may lie where the next one is written, with room to spare.
bool may_tile(const Plan& plan) { return !plan.gpu && plan.signature.states.empty(); }

}  // namespace

std::optional<std::string> batch_of(const Group& group,
                                    const std::vector<GeneratedKernel>& variants) {
  const Shape& shape = group.outputs[0].shape();
  if (shape.empty() || shape[0].symbols().size() != 1) return std::nullopt;
  const std::string batch = *shape[0].symbols().begin();
  const auto holds_for_fewer = [&](const GeneratedKernel& variant) {
    return variant.assumed && std::ranges::all_of(*variant.assumed, [&](const Dim& assumed) {
             return (assumed - assumed.substitute({{batch, Dim(batch) + 1}})).is_nonnegative();
           });
  };
  // A view may call a size by another name than its storage does, which is what a loop slices.
  const auto is_like_storage = [&](Value input) {
    const Dim own = bytes_of(input.type());
    const Dim stored = bytes_of(storage_of(input).type());
    return own == stored || (!own.symbols().contains(batch) && !stored.symbols().contains(batch));
  };
  const auto is_sliceable = [&](Value value) { return can_be_sliced(value.shape(), batch); };
  // Threads would all write an output that is the same for every item.
  const auto has_items = [&](Value value) { return axis_of_items(value.shape(), batch) == 0; };
  const bool fits =
      std::ranges::all_of(group.inputs, is_sliceable) &&
      std::ranges::all_of(group.outputs, has_items) &&
      std::ranges::all_of(group.inputs, is_like_storage) &&
      std::ranges::all_of(variants, holds_for_fewer) &&
      std::ranges::all_of(group.nodes, [&](const Node* n) { return can_be_sliced(*n, batch); });
  return fits ? std::optional(batch) : std::nullopt;
}

void tile_batches(Plan& plan) {
  if (!may_tile(plan)) return;
  // A check would end a run.
  hoist_checks(plan, plan.steps.begin());
  const Uses uses = first_and_last_uses(plan);
  const auto gain_in_turn = [&](int step) {
    // Weights come from further away than the activations of a small batch would.
    const Traffic traffic(plan, plan.steps[step]);
    return typical_value(traffic.item - 2 * traffic.shared - launch_bytes);
  };
  for (const auto& [start, stop] : parallel_runs(plan)) {
    if (stop == start + 1) continue;
    plan.tile_loops.push_back(batch_loop(plan, Plan::TileLoop::parallel, start, stop, uses));
    for (const auto& [first, end] : gaining_runs(start, stop, gain_in_turn))
      plan.tile_loops.push_back(batch_loop(plan, Plan::TileLoop::batch, first, end, uses));
  }
}

void tile_rows(Plan& plan, int64_t cache_bytes) {
  const Uses uses = first_and_last_uses(plan);
  for (int first = 0; may_tile(plan) && first < std::ssize(plan.steps);) {
    RowRun run(plan, first, cache_bytes);
    while (run.extend()) {
    }
    if (run.end() > first + 1) plan.tile_loops.push_back(run.loop(uses));
    first = std::max(run.end(), first + 1);
  }
  std::ranges::stable_sort(plan.tile_loops, {}, &Plan::TileLoop::first);
}

}  // namespace fusewright
