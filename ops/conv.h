// What a convolution and a transposed one have in common.
#pragma once

#include <fusewright/ops/window.h>

namespace fusewright {

struct ConvSettings {
  Window window;
  int64_t groups = 1;
  std::vector<int64_t> kernel_shape;  // optional, since the weights tell it
  void attributes(Attributes& a) {
    list_attributes(a, window);
    a.integer("group", groups);
    a.integers("kernel_shape", kernel_shape);
  }

  [[nodiscard]] std::vector<WindowAxis> axes_of(Value x, Value weights) const;
  /// The mid-level form, with this padding and these strides in the place of the window's.
  [[nodiscard]] Value padded_conv(Value x, const Padding& padding, Value weights,
                                  std::optional<Value> bias, std::vector<int64_t> strides) const;
};

// Of the node of a mid-level convolution.
bool has_winograd_tiles(const Node& conv);
/// Any other groups have fast schedules only in floats.
bool is_dense_or_depthwise(const Node& conv);

}  // namespace fusewright
