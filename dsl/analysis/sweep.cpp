#include <fusewright/dsl/analysis/sweep.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>

namespace fusewright {
namespace {

bool is_equal(const Expr& a, const Expr& b) { return ir::as_integer(ir::simplified(a - b)) == 0; }

/// Whether the steps of a recurrence are exactly the coordinates below `extent`.
bool covers(const Update& update, const Dim& extent) {
  const Expr steps = update.extents()[0];
  const Expr start = update.time_of(0);
  const bool is_forward = is_equal(update.time_of(1), start + 1);
  return (is_equal(steps, extent) || is_equal(steps, Expr(max(extent - 1, 0)) + 1)) &&
         is_equal(start, is_forward ? Dim(0) : extent - 1);
}

/// Whether a coordinate is that of the last step, as long as there is one.
bool is_last(const Update& update, const Expr& coordinate) {
  const Expr last = update.time_of(update.extents()[0] - 1);
  return is_equal(coordinate, last) || is_equal(Halide::max(coordinate, 0), last);
}

}  // namespace

std::variant<Sweep, std::string> as_sweep(const Trace& trace, const std::vector<Tensor>& results,
                                          const Stage& stage) {
  const std::variant<Update, std::string> update = Update::of(stage);
  if (const auto* reason = std::get_if<std::string>(&update)) return *reason;
  Sweep sweep{&stage, std::get<Update>(update)};
  const Shape& shape = results[0].shape();
  const int rank = results[0].rank();

  std::vector<Index> reads;
  bool is_in_step = true;
  const auto under = [&](const Stage& other) {
    return std::ranges::count(trace.stages_under(0, {other.tensor()}), &stage) > 0;
  };
  const ir::Resolver visit = [&](const ir::Read& read) {
    const Stage* source = trace.find_stage(read.source);
    if (source == &stage) reads.push_back(read.index);
    if (source == nullptr || source == &stage || !source->func.has_update_definition() ||
        !under(*source)) {
      return Expr();
    }
    is_in_step &= source->reduction && source->type.shape == shape &&
                  is_identity(read.index, shape) && !as_contraction(*source) &&
                  (sweep.reductions.empty() || source->reduction->extents() == sweep.inner);
    if (!is_in_step || std::ranges::count(sweep.reductions, source) > 0) return Expr();
    sweep.reductions.push_back(source);
    sweep.inner = source->reduction->extents();
    const Index all = axis_vars(rank + static_cast<int>(sweep.inner.size()));
    ir::expand(source->reduction->term(axis_vars(rank), without(all, axis_range(0, rank))),
               [&](const ir::Read& inside) {
                 const Stage* other = trace.find_stage(inside.source);
                 if (other == &stage) reads.push_back(inside.index);
                 is_in_step &= other == nullptr || other == &stage ||
                               !other->func.has_update_definition() || !under(*other);
                 return Expr();
               });
    return Expr();
  };
  for (const Tensor& result : results) ir::expand(result(axis_vars(rank)), visit);
  const auto differs = [&](const Index& index) { return !ir::same_index(index, reads[0]); };
  const auto is_data = [](const Expr& coordinate) { return !ir::reads_in(coordinate).empty(); };
  if (!is_in_step || reads.empty() || std::ranges::any_of(reads, differs) ||
      std::ranges::any_of(reads[0], is_data)) {
    return "an element of the result needs more than one step's state";
  }
  sweep.index = reads[0];

  const std::optional<int> time = sweep.update.time();
  if (!time || is_last(sweep.update, sweep.index[*time])) return sweep;
  const Axes axes = axes_in(sweep.index[*time], rank);
  const auto mentions = [&](const Expr& coordinate) {
    return std::ranges::count(axes_in(coordinate, rank), axes[0]) > 0;
  };
  if (axes.size() != 1 || ir::as_variable(sweep.index[*time]).empty() ||
      std::ranges::count_if(sweep.index, mentions) != 1 || !covers(sweep.update, shape[axes[0]])) {
    return "the result does not have one element for each of its steps";
  }
  sweep.time = axes[0];
  return sweep;
}

std::variant<Sweep, std::string> find_sweep(const Trace& trace,
                                            const std::vector<Tensor>& results) {
  std::vector<const Stage*> loops = trace.stages_under(0, results);
  std::erase_if(loops, [](const Stage* stage) { return !stage->func.has_update_definition(); });
  const auto bare = std::ranges::find_if(loops, &Stage::is_bare);
  if (bare == loops.end()) return "";
  std::variant<Sweep, std::string> found = as_sweep(trace, results, **bare);
  const Sweep* sweep = std::get_if<Sweep>(&found);
  if (sweep != nullptr && loops.size() == 1 + sweep->reductions.size()) return found;
  return fmt::format(
      "stage {:?} is stored whole and computed on one thread, because {}", (*bare)->name,
      sweep != nullptr ? "other stages have updates too" : std::get<std::string>(found));
}

}  // namespace fusewright
