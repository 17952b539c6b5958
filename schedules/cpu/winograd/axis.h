// How Winograd's tiles cover the spatial axes of any convolution.
//
// A long filter is cut into pieces of a few taps, and a strided one into the phases of its stride.
// Each piece is a short filter with a stride of 1. All have the same transforms, so their products
// are summed before the transform back, as those of the channels are. The outputs of a tile lie a
// dilation apart, so that their windows overlap.
#pragma once

#include <vector>

#include <fusewright/dsl/dim.h>
#include <fusewright/schedules/cpu/winograd/transforms.h>

namespace fusewright::winograd {

/// An axis that is not transformed has tiles of one output, and a piece for each tap.
struct Axis {
  Dim extent;  ///< Of the outputs.
  int taps;
  int stride;    ///< Either this is 1,
  int dilation;  ///< or this.
  Transforms transforms{};

  [[nodiscard]] bool is_transformed() const { return transforms.points > 1; }
  [[nodiscard]] int pieces() const;
  /// Those that each tile takes of a channel, for one filter.
  [[nodiscard]] int products() const { return pieces() * transforms.points; }
  [[nodiscard]] Dim tiles() const;
  /// The extent of the padded input, as far as any window reaches.
  [[nodiscard]] Dim pixels() const { return (extent - 1) * stride + (taps - 1) * dilation + 1; }
  /// Whether some tiles have outputs past the end.
  [[nodiscard]] bool is_ragged() const { return extent % (transforms.outputs * spacing()) != 0; }
  /// Whether the last pieces have taps past the end, which are zero.
  [[nodiscard]] bool has_spare_taps() const { return pieces() * transforms.taps != taps; }

  /// Output `j` of a tile.
  [[nodiscard]] Expr output(const Expr& tile, const Expr& j) const;
  /// Tap `j` of a piece.
  [[nodiscard]] Expr tap(const Expr& piece, const Expr& j) const;
  [[nodiscard]] Expr pixel(const Expr& output, const Expr& tap) const {
    return output * stride + tap * dilation;
  }
  /// Pixel `j` of what a piece reads for a tile. One past the end is the last.
  [[nodiscard]] Expr input(const Expr& tile, const Expr& piece, const Expr& j) const;

 private:
  [[nodiscard]] int phases() const { return is_transformed() ? stride : 1; }
  [[nodiscard]] int spacing() const { return is_transformed() ? dilation : 1; }
};

/// Those of a convolution, of which none is transformed yet. There are none if Winograd's algorithm
/// cannot take its window. Empty `strides` or `dilations` are all 1.
std::vector<Axis> axes_of(const Shape& extents, const Shape& taps,
                          const std::vector<int64_t>& strides,
                          const std::vector<int64_t>& dilations);

/// The same, with the transforms of so many `points` that save most, on the last two axes where any
/// do. There are none if none do, or if they would cost too much memory or accuracy.
std::vector<Axis> with_transforms(std::vector<Axis> axes, int points);

}  // namespace fusewright::winograd
