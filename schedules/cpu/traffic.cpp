#include <fusewright/schedules/cpu/traffic.h>

#include <algorithm>

#include <fusewright/dsl/analysis/anchor.h>
#include <fusewright/dsl/math.h>

namespace fusewright {
namespace {

constexpr int64_t cached_bytes = 1 << 16;

}  // namespace

bool may_be_large(const Kernel& k, const ir::Read& read) {
  return read.from_buffer &&
         !(cached_bytes - bytes_of(k.trace().arguments.at(read.source).type())).is_nonnegative();
}

Expr with_prefetch(const Kernel& k, ir::Read read, const Expr& elements, const Expr& value) {
  read.index.back() = cast(DType::i64, read.index.back()) + cast(DType::i64, elements);
  return ir::with_prefetch(
      *std::ranges::find(k.trace().buffers, read.source, &Halide::Parameter::name), read.index,
      value);
}

Expr prefetch_lookups(const Kernel& k, const Expr& ahead, Expr value) {
  const auto is_data = [](const Expr& coordinate) { return !ir::reads_in(coordinate).empty(); };
  for (const ir::Read& read : ir::reads_in(ir::expand(ahead))) {
    if (may_be_large(k, read) && std::ranges::any_of(read.index, is_data) &&
        !is_data(read.index.back())) {
      value = with_prefetch(k, read, 0, value);
    }
  }
  return value;
}

Expr prefetch_stores_ahead(const Expr& value, const Dim& elements) {
  using Halide::Internal::Call;
  return Call::make(value.type(), prefetch_stores_call, {value, dim_as(DType::i64, elements)},
                    Call::PureExtern);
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
