#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fusewright/schedules/config.h>

namespace fusewright {

struct Observation {
  Config config;
  double relative;  ///< Its time over the default's; infinity if it failed.
};

/// The first value of each knob.
Config defaults_of(const Knobs& knobs);

/// Every setting of the knobs, or if there are more than `most`, a random choice of so many.
std::vector<Config> settings_of(const Knobs& knobs, size_t most, uint64_t seed);

/// The setting to measure next, or none if all have been: the default, and then the one that is
/// expected to improve most on the best so far.
std::optional<Config> propose(const Knobs& knobs, const std::vector<Observation>& seen,
                              uint64_t seed = 0);

}  // namespace fusewright
