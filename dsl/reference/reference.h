#pragma once

#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// The graph's outputs, computed one node at a time by the unscheduled algorithms, with Halide's
/// bounds checks on. It shares the algorithms with compiled code, and nothing else: it tests
/// schedules, fusion and the runtime. It is slow.
std::vector<Array> evaluate_reference(const Graph& graph, const Feed& feed);

/// How far compiled code may be from the reference's `result`. Schedules reorder sums and fuse
/// multiply-adds, so an element that cancels to nearly zero is judged on the scale of the others.
Tolerance reference_tolerance(const Array& result);

}  // namespace fusewright
