#pragma once

#include <cstdint>

#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// The largest extent, and the largest stride, that kernels can index.
inline constexpr int64_t max_extent = INT32_MAX;

/// One of the binary operations of `DimStep`. False on overflow. Division by zero gives zero.
bool combine_dims(DimStep::Operation operation, int64_t a, int64_t b, int64_t& result);

/// Fills `values`, one for each of the program's dims, from the first `known` symbols, and checks
/// the guards that need no others. A dim that needs another is meaningless.
Status evaluate_dims(const Program& program, std::span<const int64_t> known, int64_t* values);

/// The same with no checks, where `scalars` has each symbol at the index of its dim. None may be
/// greater than it was when the dims were checked.
void derive_dims(const Program& program, const int32_t* scalars, int64_t* values);

Extents extents_of(const Program& program, const Placed& tensor, const int64_t* dims);

/// Adds " (batch = 3, …)" to this thread's error message, if there are symbols.
void append_symbols(const Program& program, std::span<const int64_t> known);

}  // namespace fusewright::runtime
