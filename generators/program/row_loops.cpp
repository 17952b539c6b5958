#include <algorithm>
#include <map>

#include <fusewright/generators/program/tile_loops.h>

namespace fusewright {
namespace {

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
    return step.rows == rows() && step.sliced.contains(plan_.steps[end_ - 1].results[0]) &&
           !is_border(plan_, end_);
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

}  // namespace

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
