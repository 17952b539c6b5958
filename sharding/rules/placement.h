#pragma once

#include <string>
#include <vector>

#include <fusewright/dsl/array.h>
#include <fusewright/runtime/distributed/placement.h>

namespace fusewright::sharding {

using runtime::Placement;
using Placements = std::vector<Placement>;

inline Placement shard(int axis) { return {Placement::sharded, axis}; }

/// A placement for each operand of an op, and the one that its result then has if every rank runs
/// the op on what it holds.
struct Strategy {
  Placements inputs;
  Placement output;

  auto operator<=>(const Strategy&) const = default;
};

/// `R`, `S(1)`, `P(sum)`; `W(2)` for a tensor that rank 2 holds whole; `H(1)` for a halo.
std::string to_string(const Placement& placement);
Placement parse_placement(std::string_view text);
/// For example `S(1), S(0) -> P(sum)`.
std::string to_string(const Strategy& strategy);

/// What `rank` holds of a tensor of this shape.
Shape local_shape(const Shape& shape, const Placement& placement, int world, int rank);

/// The run of `axis` that `rank` holds.
Array shard_of(const Array& array, int axis, int world, int rank);

}  // namespace fusewright::sharding

template <>
struct fmt::formatter<fusewright::sharding::Placement> : fusewright::ToStringFormatter {
  static auto format(const fusewright::sharding::Placement& value, fmt::format_context& context) {
    return write(fusewright::sharding::to_string(value), context);
  }
};
template <>
struct fmt::formatter<fusewright::sharding::Strategy> : fusewright::ToStringFormatter {};
