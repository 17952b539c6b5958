#include <fusewright/runtime/dims.h>

#include <algorithm>
#include <cinttypes>

namespace fusewright::runtime {
namespace {

Status refuse(const Program& program, std::span<const int64_t> symbols, const char* message) {
  fail(Status::bad_dims, "%s", message);
  append_symbols(program, symbols);
  return Status::bad_dims;
}

/// `value_of` takes the number of a symbol and the index of its dim. False on overflow.
bool compute_dims(const Program& program, const auto& value_of, int64_t* values) {
  for (int i = 0; i < program.dims.count; ++i) {
    const auto [operation, a, b] = program[program.dims][i];
    if (operation == DimStep::constant) {
      values[i] = a;
    } else if (operation == DimStep::symbol) {
      values[i] = value_of(a, i);
    } else if (!combine_dims(operation, values[a], values[b], values[i])) {
      return false;
    }
  }
  return true;
}

}  // namespace

bool combine_dims(DimStep::Operation operation, int64_t a, int64_t b, int64_t& result) {
  switch (operation) {
    case DimStep::add: return !__builtin_add_overflow(a, b, &result);
    case DimStep::multiply: return !__builtin_mul_overflow(a, b, &result);
    case DimStep::floor_divide:
      if (a == INT64_MIN && b == -1) return false;
      result = b == 0 ? 0 : a / b - static_cast<int64_t>(a % b != 0 && (a < 0) != (b < 0));
      return true;
    case DimStep::min: result = std::min(a, b); return true;
    case DimStep::max: result = std::max(a, b); return true;
    case DimStep::broadcast: result = a == 1 ? b : a; return true;
    default: return false;
  }
}

Status evaluate_dims(const Program& program, std::span<const int64_t> known, int64_t* values) {
  for (size_t i = 0; i < known.size(); ++i) {
    if (known[i] < 0 || known[i] > max_extent) {
      return fail(Status::bad_dims, "%s is %" PRId64 " but must lie in [0, %" PRId64 "]",
                  program.text(program[program.symbols][i]), known[i], max_extent);
    }
  }
  const auto value_of = [&](int64_t symbol, int /*dim*/) {
    return symbol < std::ssize(known) ? known[symbol] : 0;
  };
  if (!compute_dims(program, value_of, values))
    return refuse(program, known, "a tensor's size overflows 64 bits");
  for (const Guard& guard : program[program.guards]) {
    if (guard.symbols <= std::ssize(known) && values[guard.nonnegative] < 0) {
      return refuse(program, known, program.text(guard.message));
    }
  }
  return Status::ok;
}

void derive_dims(const Program& program, const int32_t* scalars, int64_t* values) {
  compute_dims(program, [&](int64_t /*symbol*/, int dim) { return scalars[dim]; }, values);
}

Extents extents_of(const Program& program, const Placed& tensor, const int64_t* dims) {
  Extents extents{static_cast<size_t>(dims[tensor.bytes]), 0, {}};
  for (const DimIndex extent : program[tensor.shape]) extents.shape[extents.rank++] = dims[extent];
  return extents;
}

void append_symbols(const Program& program, std::span<const int64_t> known) {
  for (size_t i = 0; i < known.size(); ++i) {
    append_error("%s%s = %" PRId64, i == 0 ? " (" : ", ", program.text(program[program.symbols][i]),
                 known[i]);
  }
  if (!known.empty()) append_error(")");
}

}  // namespace fusewright::runtime
