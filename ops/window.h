// The geometry that convolutions and pools share.
#pragma once

#include <fusewright/dsl/op.h>
#include <fusewright/ops/nn.h>

namespace fusewright {

/// A window on one spatial axis.
struct WindowAxis {
  Dim extent;  ///< Of the input.
  Dim taps;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before, after;  ///< The padding. `after` is negative where SAME leaves elements unused.

  [[nodiscard]] Dim reach() const { return (taps - 1) * dilation + 1; }
  [[nodiscard]] Dim positions() const { return (before + extent + after - reach()) / stride + 1; }
};

void list_attributes(Attributes& a, Window& window);

/// One for each spatial axis of `image`. Refuses settings that do not fit its rank.
std::vector<WindowAxis> window_axes(const Window& window, const TensorType& image,
                                    const Shape& taps);

Padding padding_of(const std::vector<WindowAxis>& axes);

/// For an algorithm: how many places the window has on each axis. Refuses one that has none.
Shape positions_of(const std::vector<WindowAxis>& axes);

/// The spatial coordinates of the tap `taps` of the window at `positions`.
Index tap_at(const std::vector<WindowAxis>& axes, const Index& positions, const Index& taps);

/// A vector with one element for each channel, shaped to broadcast against `image`.
Value along_channels(Value values, Value image);

/// The message for a window that is longer than its padded axis.
std::string does_not_fit(const Dim& reach, const Dim& extent);

}  // namespace fusewright
