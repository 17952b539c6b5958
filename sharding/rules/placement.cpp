#include <fusewright/sharding/rules/placement.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>

namespace fusewright::sharding {

std::string to_string(const Placement& placement) {
  if (placement.kind == Placement::sharded) return fmt::format("S({})", placement.index);
  if (placement.kind == Placement::whole) return fmt::format("W({})", placement.index);
  if (placement.kind == Placement::halo) return fmt::format("H({})", placement.index);
  constexpr std::array names{"R", "", "P(sum)", "P(avg)", "P(max)", "P(min)"};
  return names.at(placement.kind);
}

std::string to_string(const Strategy& strategy) {
  return fmt::format("{} -> {}", fmt::join(strategy.inputs, ", "), strategy.output);
}

Shape local_shape(const Shape& shape, const Placement& placement, int world, int rank) {
  if (placement.kind == Placement::whole && placement.index != rank) return {0};
  if (!placement.is_run()) return shape;
  const Dim& extent = shape.at(placement.index);
  return with(shape, placement.index,
              extent.is_constant() ? run_of(placement, extent.value(), world, rank).second
                                   : run_of(placement, extent, world, rank).second);
}

Array shard_of(const Array& array, int axis, int world, int rank) {
  const int64_t extent = array.shape()[axis].value();
  return array.sliced(axis, runtime::shard_start(extent, world, rank),
                      runtime::shard_extent(extent, world, rank));
}

Placement parse_placement(std::string_view text) {
  std::string wanted;
  for (const unsigned char c : text)
    wanted += std::isspace(c) != 0 ? "" : std::string(1, static_cast<char>(std::toupper(c)));
  const int index = wanted.size() > 2 && wanted.size() < 12
                        ? static_cast<int>(std::strtol(&wanted[2], nullptr, 10))
                        : 0;
  for (int kind = Placement::replicated; kind <= Placement::whole; ++kind) {
    const Placement placement{static_cast<Placement::Kind>(kind), index};
    const auto upper = [](unsigned char c) { return std::toupper(c); };
    if (std::ranges::equal(to_string(placement), wanted, {}, upper)) return placement;
  }
  fail("{:?} is no placement; they are R, S(dim), W(rank), P(sum), P(avg), P(max) and P(min)",
       text);
}

}  // namespace fusewright::sharding
