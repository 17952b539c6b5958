#include <fusewright/schedules/access_analysis.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/halide/conditions.h>
#include <fusewright/dsl/halide/ir.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/loops.h>

namespace fusewright {

/// The `loops`, with 0 for each that runs once.
static Index unless_once(Index loops, const Shape& extents) {
  for (size_t i = 0; i < loops.size(); ++i) loops[i] = extents[i] == 1 ? 0 : loops[i];
  return loops;
}

std::optional<int> transposed_axis(const ir::Read& read, int inner) {
  if (read.index.size() < 2) return std::nullopt;
  const Axes last = axes_in(read.index.back(), inner + 1);
  const auto crosses = [&](const Expr& coordinate) {
    return ir::as_variable(coordinate) == axis_var(inner).name();
  };
  if (last.size() != 1 || last[0] == inner || std::ranges::none_of(read.index, crosses))
    return std::nullopt;
  return last[0];
}

std::optional<int> transposed_axis(const Kernel& k, int inner) {
  for (const ir::Read& read : ir::reads_in(ir::expand(k.results()[0](axis_vars(k.rank()))))) {
    if (const std::optional<int> across = transposed_axis(read, inner)) return across;
  }
  return std::nullopt;
}

std::vector<const Stage*> reductions_in(const Kernel& k) {
  std::vector<const Stage*> stages = k.stages_in_use();
  std::erase_if(stages, [](const Stage* stage) { return !stage->reduction; });
  return stages;
}

Axes swept_axes(const Kernel& k) {
  Axes kept;
  for (const Tensor& result : k.results()) {
    for (const ir::Read& read : ir::reads_in(ir::expand(result(axis_vars(k.rank()))))) {
      if (read.from_buffer || !k.trace().find_stage(read.source)->reduction) continue;
      for (const Expr& coordinate : read.index) kept = joined(kept, axes_in(coordinate, k.rank()));
    }
  }
  return without(axis_range(0, k.rank()), kept);
}

bool has_short_rows(const Reduction& reduction) {
  return (3 - reduction.extents().back()).is_nonnegative() ||
         (7 - product(reduction.extents())).is_nonnegative();
}

bool reads_along(const Expr& value, const Expr& variable) {
  return std::ranges::any_of(ir::reads_in(value), [&](const ir::Read& read) {
    if (read.index.empty()) return false;
    const int last = static_cast<int>(read.index.size()) - 1;
    const auto& arguments = Trace::current().arguments;
    const auto source = arguments.find(read.source);
    const int axis =
        source == arguments.end() ? last : innermost_axis(source->second.shape()).value_or(last);
    return ir::variables_in(ir::simplified(read.index[axis])).contains(ir::as_variable(variable));
  });
}

bool runs_along_memory(const Stage& stage) {
  const Reduction& reduction = stage.reduction.value();
  if (has_short_rows(reduction) || find_windowed(stage) != nullptr) {
    return false;
  }
  const std::string last = ir::as_variable(reduction.variables().back());
  // Of the reads that move with the reduction, the one with the most axes decides. The others are
  // weights.
  std::pair<size_t, bool> main{0, false};
  const Index at = unless_once(axis_vars(stage.type.rank()), stage.type.shape);
  for (const ir::Read& read : ir::reads_in(ir::expand(reduction.term(at)))) {
    if (!read.from_buffer) continue;
    std::set<std::string> variables;
    for (const Expr& coordinate : read.index) variables.merge(ir::variables_in(coordinate));
    if (!variables.contains(last)) continue;
    main = std::max(main, {variables.size(), ir::variables_in(read.index.back()).contains(last)});
  }
  return main.second;
}

bool has_total_for_each_column(const Kernel& k) {
  const std::optional<int> inner = innermost_axis(k.shape());
  const auto along = [](const Stage* stage) { return runs_along_memory(*stage); };
  return inner && std::ranges::count(swept_axes(k), *inner) == 0 &&
         std::ranges::none_of(reductions_in(k), along);
}

bool reads_only_arguments(const Trace& trace, const Expr& value) {
  return std::ranges::all_of(ir::reads_in(value), [&](const ir::Read& read) {
    return read.from_buffer && trace.arguments.contains(read.source);
  });
}

bool has_plain_epilogue(const Kernel& k, const std::vector<const Stage*>& anchors) {
  bool in_place = true;
  const auto known = [&](const ir::Read& read) {
    const Stage* stage = k.trace().find_stage(read.source);
    if (std::ranges::count(anchors, stage) == 0) return Expr();
    in_place = in_place && stage->type.shape == k.shape() && is_identity(read.index, k.shape());
    return ir::placeholder(stage->type.dtype, "values");
  };
  return std::ranges::all_of(k.results(), [&](const Tensor& result) {
    return reads_only_arguments(k.trace(), ir::expand(result(axis_vars(k.rank())), known)) &&
           in_place;
  });
}

const Stage* find_plain_scan(const Kernel& k) {
  for (const Stage* stage : k.stages_in_use()) {
    if (stage->scan && has_plain_epilogue(k, {stage}) &&
        reads_only_arguments(k.trace(), ir::expand(stage->scan->terms(axis_vars(k.rank()))))) {
      return stage;
    }
  }
  return nullptr;
}

Expr when_needed(const Kernel& k, const std::vector<const Stage*>& anchors, const Index& at) {
  Expr needed = literal(DType::boolean, 0);
  for (const Stage* anchor : anchors) {
    const Expr value = anchor->tensor()(at);
    const auto resolve = [&](const ir::Read& read) {
      return read.source == anchor->func.name() ? value : Expr();
    };
    for (const Tensor& result : k.results())
      needed = needed || ir::when_needed(value, ir::expand(result(at), resolve));
  }
  return std::ranges::all_of(ir::reads_in(needed), &ir::Read::from_buffer)
             ? needed
             : literal(DType::boolean, 1);
}

std::optional<std::set<std::string>> buffers_read_by_row(const Kernel& k,
                                                         const std::vector<const Stage*>& sums) {
  const int last = k.rank() - 1;
  // A window of one tap then reads its own pixel.
  const Index at = unless_once(axis_vars(k.rank()), k.shape());
  const Axes leading = axis_range(0, last);
  const auto term = [&](const ir::Read& read) {
    const auto stage = std::ranges::find(sums, k.trace().find_stage(read.source));
    if (stage == sums.end()) return Expr();
    const Reduction& reduction = (*stage)->reduction.value();
    return ir::expand(
        reduction.term(read.index, unless_once(reduction.variables(), reduction.extents())));
  };
  const auto has_row = [&](const Expr& value) { return !axes_in(value, last).empty(); };
  std::set<std::string> sliced;
  std::set<std::string> whole;
  for (const Tensor& result : k.results()) {
    Expr value = ir::expand(result(at), term);
    for (const ir::Read& read : ir::reads_in(value)) {
      if (!read.from_buffer) return std::nullopt;
      if (std::ranges::none_of(read.index, has_row)) {
        whole.insert(read.source);
        continue;
      }
      const Tensor& source = k.trace().arguments.at(read.source);
      Index row;
      for (const int axis : leading)
        row.push_back(axis < source.rank() ? ir::simplified(read.index[axis]) : Expr(-1));
      if (!ir::same_index(row, only(at, leading)) ||
          only(source.shape(), leading) != only(k.shape(), leading) ||
          std::ranges::any_of(without(read.index, leading), has_row)) {
        return std::nullopt;
      }
      sliced.insert(read.source);
      value = ir::replace(value, ir::expand(source(read.index)),
                          ir::placeholder(source.dtype(), "element"));
    }
    if (has_row(value)) return std::nullopt;
  }
  const auto is_whole = [&](const std::string& name) { return whole.contains(name); };
  return std::ranges::any_of(sliced, is_whole) ? std::nullopt : std::optional(sliced);
}

bool has_fixed_stride(const Expr& coordinate, const Expr& variable) {
  if (!ir::variables_in(coordinate).contains(ir::as_variable(variable))) return true;
  const Expr step = ir::substitute(coordinate, {variable}, {variable + 1}) - coordinate;
  return ir::as_integer(ir::simplified(ir::expand(step))).has_value();
}

Index window_index(const Stage& sums, const Stage& image, const Index& at, const Index& reduced) {
  Index found;
  ir::expand(sums.reduction.value().term(at, reduced), [&](const ir::Read& read) {
    if (read.source == image.func.name()) found = read.index;
    return Expr();
  });
  return found;
}

}  // namespace fusewright
