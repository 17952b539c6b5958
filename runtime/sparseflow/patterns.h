#pragma once

#include <array>

namespace fusewright::sparseflow {

struct Pattern {
  int n, m;
  bool operator==(const Pattern&) const = default;
};

/// Those that the ABI names.
inline constexpr std::array<Pattern, 6> patterns{
    {{1, 4}, {2, 4}, {2, 8}, {4, 8}, {4, 16}, {8, 32}}};

}  // namespace fusewright::sparseflow
