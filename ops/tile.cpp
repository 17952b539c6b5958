#include <fusewright/dsl/op.h>
#include <fusewright/ops/ops.h>

namespace fusewright {
namespace {

struct Tile {
  Shape repeats;
  void attributes(Attributes& a) { a.dims("repeats", repeats); }

  [[nodiscard]] Value lower(Value x) const {
    require(std::ssize(repeats) == x.rank(), "{} are no repeats for {}", repeats, x.type());
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (repeats[axis] == 1) continue;
      const Value copy = expand_dims(x, axis);
      x = reshape(broadcast_to(copy, with(copy.shape(), axis, repeats[axis])),
                  with(x.shape(), axis, x.shape()[axis] * repeats[axis]));
    }
    return x;
  }
};

const Op<Tile> tile_op{
    {.name = "tile", .examples = {{{f32({"n", 5})}, {{"repeats", Shape{2, 7}}}}}}};

}  // namespace

Value tile(Value x, Shape repeats) { return tile_op({std::move(repeats)}, x); }

}  // namespace fusewright
