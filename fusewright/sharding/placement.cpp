#include <fusewright/sharding/placement.h>

#include <array>
#include <cstring>

namespace fusewright::sharding {

std::string to_string(const Placement& placement) {
  if (placement.kind == Placement::sharded) return fmt::format("S({})", placement.index);
  if (placement.kind == Placement::whole) return fmt::format("W({})", placement.index);
  constexpr std::array names{"R", "", "P(sum)", "P(avg)", "P(max)", "P(min)"};
  return names.at(placement.kind);
}

std::string to_string(const Strategy& strategy) {
  return fmt::format("{} -> {}", fmt::join(strategy.inputs, ", "), strategy.output);
}

Shape local_shape(const Shape& shape, const Placement& placement, int world, int rank) {
  if (placement.kind == Placement::whole && placement.index != rank) return {0};
  if (placement.kind != Placement::sharded) return shape;
  const Dim& extent = shape.at(placement.index);
  return with(shape, placement.index,
              extent.is_constant() ? runtime::shard_extent(extent.value(), world, rank)
                                   : runtime::shard_extent(extent, world, rank));
}

Array shard_of(const Array& array, int axis, int world, int rank) {
  const Shape& shape = array.shape();
  const TensorType type{array.dtype(), local_shape(shape, shard(axis), world, rank)};
  const int64_t rows = product(only(shape, axis_range(0, axis))).value();
  const int64_t slab = bytes_of({array.dtype(), without(shape, axis_range(0, axis + 1))}).value();
  const int64_t extent = shape[axis].value();
  const char* first =
      static_cast<const char*>(array.data()) + runtime::shard_start(extent, world, rank) * slab;
  if (rows == 1) return Array::view(type, {std::make_shared<Array>(array), first});

  Array part(type);
  const int64_t run = type.shape[axis].value() * slab;
  for (int64_t row = 0; row < rows && run > 0; ++row) {
    std::memcpy(static_cast<char*>(part.data()) + row * run, first + row * extent * slab, run);
  }
  return part;
}

}  // namespace fusewright::sharding
