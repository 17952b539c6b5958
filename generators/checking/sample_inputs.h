#pragma once

#include <cstdint>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Completes `given` with random inputs. `dims` gives the sizes that `given` does not; any other
/// symbol is 4. Where an op takes only some values, such as ids, the input gets valid ones, over
/// their whole range, even through slices and transposes.
Feed sample_inputs(const Graph& graph, Feed given = {}, const Dim::Bindings& dims = {},
                   uint64_t seed = 0);

}  // namespace fusewright
