// Which values of a graph gain by having their channels last.
#pragma once

#include <optional>
#include <vector>

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Whether a schedule puts its filters in the lanes. Other groups have too few filters for that.
bool suits_channels_last(const Node& node);

/// Those of a reduction that any layout suits.
std::optional<Axes> reduced_axes(const Node& node);

/// Whether the graph itself takes an image whose channels are last, and puts them first.
bool moves_channels_first(const Node& node);

/// Whether a view only splits or merges the axes between so many `leading` and `trailing` ones.
bool keeps_ends(const Node& view, int leading, int trailing);

/// For each node, whether a convolution or a global pool will read its result, or what is made of
/// that. Any other would only have to be transposed back.
std::vector<bool> find_wanted(const Graph& graph);

/// For each node, whether its result comes from a convolution, with its axes in the same order. A
/// transpose that seems to put channels first may as well be taking those of a signal last.
std::vector<bool> find_convolved(const Graph& graph);

}  // namespace fusewright
