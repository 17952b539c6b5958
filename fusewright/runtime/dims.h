#pragma once

#include <cstdint>

#include <fusewright/runtime/program.h>
#include <fusewright/runtime/status.h>

namespace fusewright::runtime {

/// The largest extent, and the largest stride, that kernels can index.
inline constexpr int64_t max_extent = INT32_MAX;

/// One of the binary operations of `DimStep`. False on overflow. Division by zero gives zero.
bool combine_dims(DimStep::Operation operation, int64_t a, int64_t b, int64_t& result);

/// Fills `values`, one for each of the program's dims, and checks its guards.
Status evaluate_dims(const Program& program, const int64_t* symbols, int64_t* values);

/// Adds " (batch = 3, …)" to this thread's error message, if the program has symbols.
void append_symbols(const Program& program, const int64_t* symbols);

}  // namespace fusewright::runtime
