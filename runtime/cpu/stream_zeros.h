#pragma once

#include <cstdint>

/// Zeroes one of equal `shares` of the bytes of `count` rows of a matrix, by non-temporal stores of
/// so many `lanes`. Those wait for no cache line, so they drain while a product's main loop runs.
/// Other threads are sure to see them only after a call that `fences`.
extern "C" int fusewright_stream_zeros(char* matrix, int64_t row_bytes, const int32_t* rows,
                                       int count, int share, int shares, int fences, int lanes);
