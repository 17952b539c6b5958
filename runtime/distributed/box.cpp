#include <fusewright/runtime/distributed/box.h>

#include <algorithm>
#include <cstring>
#include <tuple>

namespace fusewright::runtime {
namespace {

using Strides = std::array<int64_t, max_rank + 1>;

/// Moves `address` to the start of `block`.
template <typename Byte>
Strides locate(const Box& block, const Box& box, Byte*& address) {
  Strides strides{};
  int64_t stride = 1;
  for (int axis = box.rank - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    address += (block.start[axis] - box.start[axis]) * stride;
    stride *= box.extent[axis];
  }
  return strides;
}

}  // namespace

int64_t Box::bytes() const {
  int64_t product = 1;
  for (int axis = 0; axis < rank; ++axis) product *= extent[axis];
  return product;
}

Box part_of(Box whole, const Placement& placement, int world, int rank) {
  if (placement.kind == Placement::whole && placement.index != rank) whole.extent[0] = 0;
  if (placement.is_run()) {
    int64_t& extent = whole.extent[placement.index];
    std::tie(whole.start[placement.index], extent) = run_of(placement, extent, world, rank);
  }
  return whole;
}

Box intersection(Box a, const Box& b) {
  for (int axis = 0; axis < a.rank; ++axis) {
    const int64_t end = std::min(a.start[axis] + a.extent[axis], b.start[axis] + b.extent[axis]);
    a.start[axis] = std::max(a.start[axis], b.start[axis]);
    a.extent[axis] = std::max<int64_t>(end - a.start[axis], 0);
  }
  return a;
}

void copy_block(const Box& block, char* to, const Box& to_box, const char* from,
                const Box& from_box) {
  if (block.bytes() == 0) return;
  const Strides to_strides = locate(block, to_box, to);
  const Strides from_strides = locate(block, from_box, from);
  // Everything from the last axis that is cut is one run.
  int cut = block.rank - 1;
  while (cut > 0 && block.extent[cut] == to_box.extent[cut] &&
         block.extent[cut] == from_box.extent[cut])
    --cut;
  const auto copy = [&](const auto& self, int axis, char* target, const char* source) -> void {
    if (axis == cut) std::memcpy(target, source, block.extent[cut] * to_strides[cut]);
    for (int64_t i = 0; axis < cut && i < block.extent[axis]; ++i) {
      self(self, axis + 1, target + i * to_strides[axis], source + i * from_strides[axis]);
    }
  };
  copy(copy, 0, to, from);
}

}  // namespace fusewright::runtime
