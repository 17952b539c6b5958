// A convolution with very few filters, as one that has a filter for each of their taps.
#pragma once

#include <fusewright/dsl/graph.h>

namespace fusewright {

/// Whether the filters would leave most of a vector empty, and its sums are long enough that it
/// pays to fill that with taps.
bool has_few_filters(const Node& conv);

/// This is kn2row along the last spatial axis: each tap there gets filters of its own, and their
/// results are shifted and added. The channels are last, and the weights [tap…, channel, filter].
Value convolve_by_taps(Value image, Value weights, Attrs attrs);

}  // namespace fusewright
