// Reading an image between its pixels, for the ops that sample at positions that are data.
#pragma once

#include <fusewright/dsl/op.h>

namespace fusewright {

struct Interpolation {
  std::string mode = "linear";
  std::string padding_mode = "zeros";
  bool align_corners = false;  ///< A reflection is about the outer pixels, and not their edges.
  void attributes(Attributes& a) {
    a.choice("mode", mode, {"linear", "nearest", "cubic"});
    a.choice("padding_mode", padding_mode, {"zeros", "border", "reflection"});
    a.flag("align_corners", align_corners);
  }

  /// `x` is [image, spatial axes…, channel]. Gives each pixel round `position` times its weight.
  [[nodiscard]] Exprs weighted_pixels(const Tensor& x, const Expr& image, const Exprs& position,
                                      const Expr& channel) const;
};

/// The sum of those pixels: [positions…, channel]. `images` and each of the `coordinates`, which
/// are in pixels, are [positions…].
Value interpolate(Value x, Value images, const std::vector<Value>& coordinates,
                  const Interpolation& how);

}  // namespace fusewright
