#include <fusewright/schedules/cpu/traffic.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/math.h>
#include <fusewright/schedules/access_analysis.h>

namespace fusewright {
namespace {

constexpr int64_t cached_bytes = 1 << 16;

bool is_data(const Expr& coordinate) { return !ir::reads_in(coordinate).empty(); }

/// How many rows of the image a window adds to that of the line above.
Dim new_rows(const Stage& sums, const Stage& image) {
  return min(image.type.shape[1] / max(sums.type.shape[1], 1), sums.reduction.value().extents()[0]);
}

}  // namespace

bool may_be_large(const Kernel& k, const ir::Read& read) {
  return read.from_buffer &&
         !(cached_bytes - bytes_of(k.trace().arguments.at(read.source).type())).is_nonnegative();
}

bool comes_from_planes(const Kernel& k, const Tensor& image) {
  const int rank = image.rank();
  const auto is_planar = [&](const ir::Read& read) {
    return may_be_large(k, read) && std::ssize(read.index) == rank &&
           axes_in(read.index.back(), rank) == Axes{rank - 2};
  };
  return rank > 2 &&
         std::ranges::any_of(ir::reads_in(ir::expand(image(axis_vars(rank)))), is_planar);
}

Expr with_prefetch(const Kernel& k, ir::Read read, const Expr& elements, const Expr& value) {
  read.index.back() = cast(DType::i64, read.index.back()) + cast(DType::i64, elements);
  return ir::with_prefetch(
      *std::ranges::find(k.trace().buffers, read.source, &Halide::Parameter::name), read.index,
      value);
}

Expr prefetch_runs(const Kernel& k, const Expr& walk, const Expr& along, const Expr& position,
                   Expr value) {
  for (ir::Read read : ir::reads_in(walk)) {
    if (!may_be_large(k, read) || read.index.empty() || std::ranges::any_of(read.index, is_data) ||
        !ir::variables_in(read.index.back()).contains(ir::as_variable(along))) {
      continue;
    }
    for (Expr& coordinate : read.index)
      coordinate = ir::substitute(coordinate, {along}, {position});
    value = with_prefetch(k, read, 0, value);
  }
  return value;
}

Expr prefetch_lookups(const Kernel& k, const Expr& ahead, Expr value) {
  for (const ir::Read& read : ir::reads_in(ir::expand(ahead))) {
    if (may_be_large(k, read) && std::ranges::any_of(read.index, is_data) &&
        !is_data(read.index.back())) {
      value = with_prefetch(k, read, 0, value);
    }
  }
  return value;
}

Expr prefetch_epilogue(const Kernel& k, const Index& at, Expr value) {
  const Index i = axis_vars(k.rank());
  for (int number = 0; const Tensor& result : k.results()) {
    // The CPU drops the end of a long burst of prefetches, so a result that is likely in the L2
    // cache makes way for the operands.
    const Dim excess = bytes_of(result.type()) - l2_bytes(k.isa()) / 8;
    if (!(-excess).is_nonnegative()) {
      const Expr fetching = ir::with_result_prefetch(number, result.type(), at, value);
      value = excess.is_nonnegative() ? fetching
                                      : ir::branch(dim_as(DType::i64, excess) > 0, fetching, value);
    }
    ++number;
    for (ir::Read read : ir::reads_in(ir::expand(result(i)))) {
      if (!may_be_large(k, read) || read.index.empty() ||
          std::ranges::any_of(read.index, is_data) ||
          axes_in(read.index.back(), k.rank()) != Axes{k.rank() - 1}) {
        continue;
      }
      for (Expr& coordinate : read.index) coordinate = ir::substitute(coordinate, i, at);
      value = with_prefetch(k, read, 0, value);
    }
  }
  return value;
}

Expr prefetch_next_windows(const Kernel& k, const Stage& sums, const Index& at, Expr value) {
  constexpr int max_lines = 8;
  const Reduction& reduction = sums.reduction.value();
  const Shape taps = reduction.extents();
  const Stage& image = *find_windowed(sums);
  if (taps.size() != 3 || image.type.rank() != 4) return value;
  const Dim stride = new_rows(sums, image);
  const int line = line_bytes / size_of(image.type.dtype);
  if (!(max_lines - stride * stride * ceil_div(taps[2], line)).is_nonnegative() ||
      !stride.is_constant() || !taps[2].is_constant()) {
    return value;
  }
  const Index i = axis_vars(4);
  for (const ir::Read& read : ir::reads_in(ir::expand(image.tensor()(i)))) {
    if (!may_be_large(k, read) || read.index.size() != 4 ||
        std::ranges::any_of(read.index, is_data) || !ir::same_index({read.index[3]}, {i[3]}))
      continue;
    for (int tap = 0; tap < stride.value() * stride.value(); ++tap) {
      const Index last{taps[0] - 1 - tap / stride.value(), taps[1] / 2 + tap % stride.value(), 0};
      ir::Read ahead = read;
      const Index pixel = window_index(sums, image, with(at, 1, at[1] + 1), last);
      for (Expr& coordinate : ahead.index) coordinate = ir::substitute(coordinate, i, pixel);
      for (int channel = 0; channel < taps[2].value(); channel += line)
        value = with_prefetch(k, ahead, channel, value);
    }
  }
  return value;
}

Expr prefetch_next_planes(const Kernel& k, const Stage& sums, const Index& at, int pixels,
                          Expr value) {
  constexpr int max_lines = 24;
  const Shape taps = sums.reduction.value().extents();
  const Stage& image = *find_windowed(sums);
  const Dim stride = new_rows(sums, image);
  const int line = line_bytes / size_of(image.type.dtype);
  const Shape lines{stride, taps[2], ceil_div(stride * pixels, line)};
  if (!is_constant(lines) || product(lines).value() > max_lines) return value;
  const Index i = axis_vars(4);
  for (const ir::Read& read : ir::reads_in(ir::expand(image.tensor()(i)))) {
    if (!may_be_large(k, read) || read.index.size() != 4 ||
        std::ranges::any_of(read.index, is_data) || axes_in(read.index[3], 4) != Axes{2})
      continue;
    for (int number = 0; number < product(lines).value(); ++number) {
      const Index which = unravel(number, lines);
      const Index pixel = window_index(sums, image, with(at, 1, at[1] + 1),
                                       {Expr(taps[0] - 1) - which[0], taps[1] / 2, which[1]});
      ir::Read ahead = read;
      for (Expr& coordinate : ahead.index) coordinate = ir::substitute(coordinate, i, pixel);
      value = with_prefetch(k, ahead, which[2] * line, value);
    }
  }
  return value;
}

void prefetch_ahead(const Kernel& k, const Halide::Func& func, const Expr& walk, const Shape& shape,
                    int width, const Dim& elements) {
  for (const ir::Read& read : ir::reads_in(ir::expand(walk))) {
    if (!may_be_large(k, read)) continue;
    const Tensor& operand = k.trace().arguments.at(read.source);
    if (operand.shape() != shape || !is_identity(read.index, shape)) continue;
    for (int first = 0; first < width; first += line_bytes / size_of(operand.dtype())) {
      ir::edit_first_value(
          func, [&](const Expr& value) { return with_prefetch(k, read, elements + first, value); });
    }
  }
}

}  // namespace fusewright
