#pragma once

#include <functional>
#include <optional>

#include <fusewright/generators/tune.h>

namespace fusewright {

/// Tries each other value of each of `graph_knobs` in turn, by timing the whole graph at all the
/// sizes, for as long as it `has_time`. A value that leaves the kernels as they were is not tried.
/// The trials are appended to the records, and `options` gets the winner's fusion. Gives nothing if
/// there is no trial.
std::optional<TunedKernel> search_graph_knobs(const Graph& graph, TuneOptions& options,
                                              const std::function<bool()>& has_time);

}  // namespace fusewright
