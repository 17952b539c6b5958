// What the schedules of contractions share: a nest of loops that are also the axes of its stages.
// Indexed by the bare loop variables, those stages have bounds that Halide cannot get wrong.
#pragma once

#include <algorithm>

#include <fusewright/dsl/math.h>

namespace fusewright {

/// For counts. `trim_no_ops` would solve a signed comparison for each loop, which takes it seconds.
inline Expr is_below(const Expr& a, const Expr& b) {
  return cast(DType::u32, a) < cast(DType::u32, b);
}

/// A domain over some of the loops, which are numbered from the outermost.
struct LoopNest {
  LoopNest(const Shape& extents, Axes axes)
      : axes(std::move(axes)), index(axis_vars(static_cast<int>(extents.size()))) {
    const Shape nested = only(extents, this->axes);
    loops = domain(halide_order({nested.begin(), nested.end()}));
    for (const int axis : this->axes) index[axis] = (*this)[axis];
  }

  Halide::RVar operator[](int which) const {
    return loops[static_cast<int>(axes.end() - std::ranges::find(axes, which)) - 1];
  }

  Axes axes;
  Halide::RDom loops;
  Index index;  ///< The other loops stay pure variables.
};

}  // namespace fusewright
