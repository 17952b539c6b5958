#pragma once

#include <array>
#include <cstdint>

#include <fusewright/runtime/distributed/placement.h>
#include <fusewright/runtime/program.h>

namespace fusewright::runtime {

/// A block of a tensor, and the dense, row-major layout of that block. Its last axis counts the
/// bytes of an element.
struct Box {
  int rank = 0;
  std::array<int64_t, max_rank + 1> start{}, extent{};

  [[nodiscard]] int64_t bytes() const;
};

/// What `rank` holds of `whole`.
Box part_of(Box whole, const Placement& placement, int world, int rank);

Box intersection(Box a, const Box& b);

/// Copies `block`, which lies within both boxes.
void copy_block(const Box& block, char* to, const Box& to_box, const char* from,
                const Box& from_box);

}  // namespace fusewright::runtime
