#pragma once

#include <vector>

#include <fusewright/dsl/halide/trace.h>

namespace fusewright {

/// Makes what an algorithm has just defined, from stage `first` of `trace` on, right for all data:
///
/// - Halide's `exp`, `log`, `pow`, `erf`, `min` and `max` of floats become those of math.h;
/// - signed arithmetic on data wraps round, where Halide takes overflow to be impossible;
/// - an index that comes from data, and may lie outside its tensor, is clamped and gets a check.
///   Where no check can be stated, the algorithm is refused.
void harden(Trace& trace, size_t first, const std::vector<Tensor>& results);

}  // namespace fusewright
