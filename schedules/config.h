#pragma once

#include <map>
#include <string>
#include <vector>

namespace fusewright {

/// Values for knobs, by name. A knob that is not named takes its default.
using Config = std::map<std::string, int>;

/// The choices that a schedule declared, by name, each with its default first.
using Knobs = std::map<std::string, std::vector<int>>;

}  // namespace fusewright
