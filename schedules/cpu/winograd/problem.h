#pragma once

#include <array>

#include <fusewright/schedules/cpu/traffic.h>
#include <fusewright/schedules/cpu/winograd/axis.h>
#include <fusewright/schedules/kernel.h>

namespace fusewright::winograd {

constexpr int line_floats = line_bytes / sizeof(float);

/// Magnitudes are compared by their bits, which puts infinity and NaN above all numbers.
inline Expr magnitude_bits(const Expr& value) {
  return Halide::reinterpret<uint32_t>(value) & 0x7fffffff;
}

/// A convolution in tiles. The axes of a tile, y and x, are those that are transformed; if only one
/// is, y has one point. The filters of each group lie in panels, which have one width on every
/// instruction set.
struct Problem {
  Problem(Kernel& k, const Stage& sums, int64_t groups, std::vector<Axis> axes);

  /// The first coordinate is that of the image, and the others those of the `axes`.
  using Position = Index;

  /// Output [y, x] of a tile. It may lie past an end.
  [[nodiscard]] Position output(const Expr& tile, const Expr& y, const Expr& x) const;
  /// Pixel [y, x] of the padded image, among those that a piece reads for a tile.
  [[nodiscard]] Position pixel(const Expr& tile, const Expr& piece, const Expr& y,
                               const Expr& x) const;
  /// The pixel under some `taps` of the window of an output, or of the last if that is past an end.
  [[nodiscard]] Position pixel(const Position& output, const Index& taps) const;
  /// Keeps the `loops` to where `output` is past no end.
  void skip_past_ends(Halide::RDom& loops, const Position& output) const;

  /// A channel of a group, at a pixel of the padded image.
  [[nodiscard]] Expr input(const Position& pixel, const Expr& group, const Expr& channel) const;
  /// The weight of a filter of a group, at a `depth`, which is [tap…, channel].
  [[nodiscard]] Expr weight(const Expr& group, const Expr& filter, const Index& depth) const;
  /// That depth for a `place`, and whether it is a spare tap, whose weight is zero. The place is
  /// [y, x, position], which counts the channels of one piece after another.
  [[nodiscard]] std::pair<Index, Expr> depth_in_piece(const Index& place) const;
  [[nodiscard]] bool has_constant_weights() const;

  /// A size of each of the `axes`.
  template <typename Size>
  [[nodiscard]] Shape sizes(Size size) const {
    Shape all;
    for (const Axis& axis : axes) all.emplace_back(std::invoke(size, axis));
    return all;
  }

  Kernel& k;
  const Stage& sums;
  std::vector<Axis> axes;
  std::array<Transforms, 2> transforms;  ///< Along y and x.
  Shape points, outputs;                 ///< Of a tile: [y, x].
  Shape grid;                            ///< Of tiles: [image, axis…].
  Dim pieces;
  Dim groups;
  Dim channels, filters;  ///< Of a group.
  int panel_width;
  Dim panels;  ///< Of a group.

 private:
  /// `y` and `x` at their axes, and 0 at the others.
  [[nodiscard]] Index along_axes(const Expr& y, const Expr& x) const;
  [[nodiscard]] std::pair<Expr, Expr> factors(const Index& at, const Index& depth) const;

  Axes transformed_;
};

}  // namespace fusewright::winograd
