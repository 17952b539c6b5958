// Stages that are computed into scratch memory, and not inside the anchor's innermost loops.
#include <algorithm>
#include <ranges>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/cpu/transpose.h>
#include <fusewright/schedules/families.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// The loops of `func` outside its last `inner` ones, innermost first.
std::vector<Halide::VarOrRVar> outer_loops(const Halide::Func& func, size_t inner) {
  const std::vector<Halide::Var> loops = func.args();
  return {loops.begin() + static_cast<ptrdiff_t>(inner), loops.end()};
}

bool slides_along_memory(const Stage& stage, const Stage& windowed) {
  bool slides = false;
  ir::expand(stage.reduction.value().term(axis_vars(stage.type.rank())), [&](const ir::Read& read) {
    if (read.source != windowed.func.name()) return Expr();
    const Expr& last = read.index.back();
    slides |= ir::variables_in(last).size() > axes_in(last, stage.type.rank()).size();
    return Expr();
  });
  return slides;
}

/// Whether no operand is read across its rows, which would be a gather at every tap.
bool keeps_last_axis(const Stage& stage) {
  const int rank = stage.type.rank();
  return std::ranges::all_of(
      ir::reads_in(ir::expand(stage.tensor()(axis_vars(rank)))), [&](const ir::Read& read) {
        const auto is_outer = [&](const Expr& coordinate) {
          return std::ranges::count(axes_in(coordinate, rank), rank - 1) > 0;
        };
        return read.index.empty() ||
               std::none_of(read.index.begin(), read.index.end() - 1, is_outer);
      });
}

/// Whether each axis moves the address by a fixed stride, unlike those of a reflection or a resize.
bool is_strided(const ir::Read& read, int rank) {
  return std::ranges::all_of(read.index, [&](const Expr& coordinate) {
    return std::ranges::all_of(
        axis_vars(rank), [&](const Expr& axis) { return has_fixed_stride(coordinate, axis); });
  });
}

}  // namespace

void stage_operand(const Kernel& k, const Stage& source, bool needs_rows) {
  const Shape& shape = source.type.shape;
  const int last = source.type.rank() - 1;
  const std::optional<ir::Read> read =
      ir::as_read(ir::expand(source.tensor()(axis_vars(last + 1))));
  if (product(shape) == 0 ||
      (read && (needs_rows ? ir::as_variable(read->index.back()) == axis_var(last).name()
                           : is_strided(*read, last + 1))))
    return;
  // A stage that has been placed is no longer expanded, so these come first.
  const bool is_planar = comes_from_planes(k, source.tensor());
  const int lanes = is_planar ? k.lanes() : staging_lanes(k, source.tensor());
  Halide::Func func = source.func;
  func.compute_root();
  for (int axis = 0; axis <= last; ++axis) func.bound(axis_var(axis), 0, shape[axis]);
  // The few channels of a picture are interleaved from its planes.
  if (last > 0 && suits_interleaving(shape[last]))
    return interleave(func, shape, last, last - 1, k.lanes());
  vectorize_axis(func, last, shape[last],
                 size_of(source.type.dtype) == 1 ? k.lanes(DType::u8) : lanes);
  Shape extents = shape;
  Shape work{shape[last]};
  if (is_planar) {
    constexpr int run = 64;  // pixels
    const Halide::Var x = axis_var(last - 1);
    const Halide::Var in_run("in_run");
    func.split(x, x, in_run, run, Halide::TailStrategy::GuardWithIf)
        .reorder(in_run, axis_var(last))
        .never_partition({x, in_run});
    extents[last - 1] = ceil_div(shape[last - 1], run);
    work.push_back(min(shape[last - 1], run));
  }
  if (last > 0) parallelize_axes(func, axis_range(0, last), extents, work);
}

void stage_windowed_operands(Kernel& k) {
  for (const Stage& stage : k.trace().stages) {
    const Stage* source = stage.reduction ? find_windowed(stage) : nullptr;
    if (source == nullptr) continue;
    const Expr value = ir::expand(source->tensor()(axis_vars(source->type.rank())));
    // Across the channels of an image, the test of a padding is one for a whole vector. Each tap
    // repeats it, so with many a padded copy costs less.
    constexpr int few_taps = 9;
    const bool is_cheap = !as_contraction(stage) && ir::count_operations(value) < 2 &&
                          !(product(stage.reduction->extents()) - few_taps - 1).is_nonnegative() &&
                          !slides_along_memory(stage, *source) && keeps_last_axis(*source);
    if (!is_cheap) stage_operand(k, *source);
  }
}

std::vector<const Stage*> shared_stages(const Kernel& k, std::vector<Expr> passes,
                                        const Shape& shape) {
  std::vector<const Stage*> shared;
  std::map<std::string, int> readers;
  const auto count_readers = [&] {
    readers.clear();
    for (const Expr& pass : passes) {
      std::set<std::string> read;
      ir::expand(pass, [&](const ir::Read& each) {
        read.insert(each.source);
        const Stage* stage = k.trace().find_stage(each.source);
        return std::ranges::count(shared, stage) > 0 ? stage->tensor()(each.index) : Expr();
      });
      for (const std::string& source : read) ++readers[source];
    }
  };
  count_readers();
  for (const Stage& stage : std::views::reverse(k.trace().stages)) {
    const Halide::Func& func = stage.func;
    if (readers[func.name()] < 2 || stage.type.shape != shape || func.has_update_definition()) {
      continue;
    }
    // A load and one operation cost no more than loading what was kept.
    const Expr value = ir::expand(stage.tensor()(axis_vars(stage.type.rank())));
    if (ir::reads_in(value).size() < 2 && ir::count_operations(value) < 2) continue;
    shared.push_back(&stage);
    passes.push_back(func.value());
    count_readers();
  }
  return shared;
}

void place_spans(Kernel& k, const Halide::LoopLevel& level) {
  for (const Stage* stage : k.stages_in_use()) {
    if (!stage->spans) continue;
    Halide::Func func = stage->func;
    // An earlier piece of the kernel may have placed it in a loop of its own.
    const bool was_placed = ir::is_placed(func);
    if (!was_placed || k.pieces() > 1) func.compute_at(level);
    if (was_placed || stage->type.rank() == 0) continue;
    const Halide::Var x = axis_var(stage->type.rank() - 1);
    func.bound(x, 0, stage->type.shape.back());
    vectorize_rows(k, func, x);
    func.update().reorder(inside(x, stage->spans->domain));
    vectorize_rows(k, func.update(), x);
  }
}

/// A scan across rows takes a whole row at each step.
static void scan_by_rows(const Kernel& k, const Stage& stage) {
  const int last = stage.type.rank() - 1;
  Halide::Func totals = ir::callees(stage.func).at(0);
  if (stage.scan.value().axis == last || ir::is_placed(totals)) return;
  Halide::Stage update = totals.update();
  const std::vector<Halide::RVar> steps = totals.rvars();
  std::vector<Halide::VarOrRVar> order;
  for (int axis = last; axis > stage.scan.value().axis; --axis) order.emplace_back(axis_var(axis));
  order.insert(order.end(), steps.begin(), steps.end());
  vectorize_rows(k, update.reorder(order), axis_var(last));
}

void place_remaining_stages(Kernel& k) {
  for (const Stage* stage : k.stages_in_use()) {
    if (stage->scan) scan_by_rows(k, *stage);
  }
  for (const Stage* stage : k.stages_in_use()) {
    Halide::Func func = stage->func;
    if (!func.has_update_definition() || ir::is_placed(func) || func.dimensions() == 0) continue;
    if (stage->spans) {
      if (func.dimensions() == 1) continue;
      parallelize(func.update(), outer_loops(func, 1), {stage->type.shape.back(), 8});
    } else {
      vectorize_rows(k, func.compute_root(), func.args()[0]);
    }
  }
  place_spans(k, Halide::LoopLevel::root());
}

}  // namespace fusewright
