// No expression changes. The outer axis of a pair gets the extent 1 and the inner one the product,
// in the result and in each operand. In a dense tensor those reach the same addresses.
#include <fusewright/schedules/cpu/coalesce.h>

#include <algorithm>
#include <map>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/runtime/dims.h>
#include <fusewright/schedules/access_analysis.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {
namespace {

/// Longer rows lose little to their ends.
constexpr int longest_merged_row = 255;

using AxisPair = std::pair<int, int>;  // the outer one first

Shape merged(const Shape& shape, const AxisPair& axes) {
  return with(with(shape, axes.first, 1), axes.second, shape[axes.first] * shape[axes.second]);
}

/// The axes of its operand that `read` has the kernel's `axes` for, if those are one run there.
std::optional<AxisPair> run_in(const Kernel& k, const ir::Read& read, const AxisPair& axes) {
  Axes found;
  for (const int axis : {axes.first, axes.second}) {
    const std::string name = axis_var(axis).name();
    for (int i = 0; i < std::ssize(read.index); ++i) {
      if (!ir::variables_in(read.index[i]).contains(name)) continue;
      if (ir::as_variable(read.index[i]) != name) return std::nullopt;
      found.push_back(i);
    }
    if (std::ssize(found) != (axis == axes.first ? 1 : 2)) return std::nullopt;
  }
  const Shape& shape = k.trace().arguments.at(read.source).shape();
  if (found[0] > found[1] || only(shape, found) != only(k.shape(), {axes.first, axes.second}) ||
      product(only(shape, axis_range(found[0] + 1, found[1]))) != 1) {
    return std::nullopt;
  }
  return AxisPair{found[0], found[1]};
}

/// That for each operand which depends on `axes`, unless the `values` tell the two apart.
std::optional<std::map<std::string, AxisPair>> find_runs(const Kernel& k,
                                                         const std::vector<Expr>& values,
                                                         const AxisPair& axes) {
  std::map<std::string, AxisPair> runs;
  for (const Expr& value : values) {
    for (const ir::Read& read : ir::reads_in(value)) {
      const std::optional<AxisPair> run = run_in(k, read, axes);
      if (run && runs.try_emplace(read.source, *run).first->second != *run) return std::nullopt;
    }
  }
  for (const Expr& value : values) {
    Expr rest = value;
    for (const ir::Read& read : ir::reads_in(value)) {
      if (!runs.contains(read.source)) continue;
      if (!run_in(k, read, axes)) return std::nullopt;
      const Tensor& source = k.trace().arguments.at(read.source);
      rest = ir::replace(rest, ir::expand(source(read.index)),
                         ir::placeholder(source.dtype(), "element"));
    }
    for (const int axis : axes_in(rest, k.rank())) {
      if (axis == axes.first || axis == axes.second) return std::nullopt;
    }
  }
  return runs;
}

/// All that the kernel computes for one element of its results, unless some of it is hidden in a
/// stage that is no reduction.
std::optional<std::vector<Expr>> results_and_terms(const Kernel& k) {
  std::vector<Expr> values;
  std::vector<ir::Read> totals;
  const auto set_aside = [&](const ir::Read& read) {
    const Stage* stage = k.trace().find_stage(read.source);
    if (stage == nullptr || !stage->reduction) return Expr();
    const auto same = [&](const ir::Read& other) {
      return other.source == read.source && ir::same_index(other.index, read.index);
    };
    if (std::ranges::none_of(totals, same)) totals.push_back(read);
    return ir::placeholder(stage->type.dtype, "total");
  };
  for (const Tensor& result : k.results())
    values.push_back(ir::expand(result(axis_vars(k.rank())), set_aside));
  for (size_t i = 0; i < totals.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows
    const Reduction& reduction = k.trace().find_stage(totals[i].source)->reduction.value();
    values.push_back(ir::expand(reduction.term(totals[i].index), set_aside));
  }
  const auto is_plain = [](const Expr& value) {
    return std::ranges::all_of(ir::reads_in(value), &ir::Read::from_buffer);
  };
  return std::ranges::all_of(values, is_plain) ? std::optional(values) : std::nullopt;
}

/// Whether the schedule takes all its extents from the result. The stages keep their old shapes.
bool follows_the_result(const Kernel& k) {
  const bool by_columns = has_total_for_each_column(k);
  return std::ranges::all_of(k.stages_in_use(), [&](const Stage* stage) {
    if (stage->join || ir::is_placed(stage->func)) return false;
    return !stage->reduction || ((by_columns || has_short_rows(*stage->reduction)) &&
                                 find_windowed(*stage) == nullptr && !as_contraction(*stage));
  });
}

}  // namespace

void coalesce_axes(Kernel& k) {
  const auto is_short = [](const Dim& extent) {
    return extent.is_constant() && extent != 1 && extent.value() <= longest_merged_row;
  };
  if (product(k.shape()) == 0 || k.rank() < 2 ||
      std::ranges::none_of(without(k.shape(), {0}), is_short) || !follows_the_result(k))
    return;
  const std::optional<std::vector<Expr>> values = results_and_terms(k);
  if (!values) return;
  const auto try_to_merge = [&](const AxisPair& axes) {
    const Dim& inner = k.shape()[axes.second];
    const Dim spare = runtime::max_extent - k.shape()[axes.first] * inner;
    // With a symbolic extent, the test that the product fits costs a second variant.
    if (!is_short(inner) || (!spare.is_constant() && inner.value() >= k.lanes())) return false;
    const auto runs = find_runs(k, *values, axes);
    if (!runs || !k.trace().when(spare, Trace::Bits::same)) return false;
    for (const auto& [name, run] : *runs)
      k.trace().reshape_argument(name, merged(k.trace().arguments.at(name).shape(), run));
    k.reshape(merged(k.shape(), axes));
    return true;
  };
  std::optional<int> inner;
  for (int axis = k.rank() - 1; axis >= 0; --axis) {
    if (k.shape()[axis] != 1 && !(inner && try_to_merge({axis, *inner}))) inner = axis;
  }
}

}  // namespace fusewright
