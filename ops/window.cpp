#include <fusewright/ops/window.h>

#include <algorithm>

namespace fusewright {

void list_attributes(Attributes& a, Window& window) {
  a.integers("strides", window.strides);
  a.integers("dilations", window.dilations);
  a.dims("pads", window.pads);
  a.choice("auto_pad", window.auto_pad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

std::vector<WindowAxis> window_axes(const Window& window, const TensorType& image,
                                    const Shape& taps) {
  const size_t count = taps.size();
  require(count > 0 && count + 2 == image.shape.size(),
          "a window of {} does not fit {}, which must be [batch, channels, spatial axes…]", taps,
          image);
  const auto entry = [&](const char* name, const std::vector<int64_t>& list, size_t axis) {
    require(list.empty() || (list.size() == count && list[axis] > 0),
            "{} is {} but must be {} positive numbers", name, list, count);
    return list.empty() ? 1 : list[axis];
  };
  require(window.pads.empty() || window.pads.size() == 2 * count,
          "pads is {} but must be {} numbers", window.pads, 2 * count);

  std::vector<WindowAxis> axes;
  for (size_t i = 0; i < count; ++i) {
    require(!(-taps[i]).is_nonnegative(), "the window {} is empty", taps);
    WindowAxis& axis =
        axes.emplace_back(image.shape[i + 2], taps[i], entry("strides", window.strides, i),
                          entry("dilations", window.dilations, i));
    if (window.auto_pad.starts_with("SAME")) {
      const Dim total =
          (ceil_div(axis.extent, axis.stride) - 1) * axis.stride + axis.reach() - axis.extent;
      axis.before = (max(total, 0) + (window.auto_pad == "SAME_LOWER" ? 1 : 0)) / 2;
      axis.after = total - axis.before;
    } else if (window.auto_pad != "VALID" && !window.pads.empty()) {
      axis.before = window.pads[i];
      axis.after = window.pads[i + count];
    }
  }
  return axes;
}

Padding padding_of(const std::vector<WindowAxis>& axes) {
  Padding padding{{0, 0}, {0, 0}};
  for (const WindowAxis& axis : axes) {
    padding.before.push_back(axis.before);
    padding.after.push_back(axis.after);
  }
  return padding;
}

std::string does_not_fit(const Dim& reach, const Dim& extent) {
  return fmt::format("a window that spans {} does not fit a padded extent of {}", reach, extent);
}

Shape positions_of(const std::vector<WindowAxis>& axes) {
  Shape shape;
  for (const WindowAxis& axis : axes) {
    require_at_least(axis.extent, axis.reach(), does_not_fit(axis.reach(), axis.extent));
    shape.push_back(axis.positions());
  }
  return shape;
}

Index tap_at(const std::vector<WindowAxis>& axes, const Index& positions, const Index& taps) {
  Index at;
  for (size_t i = 0; i < axes.size(); ++i) {
    at.push_back(positions[i] * Dim(axes[i].stride) + taps[i] * Dim(axes[i].dilation));
  }
  return at;
}

Value along_channels(Value values, Value image) {
  require(image.rank() >= 2, "{} has no channel axis", image.type());
  const Dim& channels = image.shape()[1];
  const std::string mismatch =
      fmt::format("{:?} is {} but there are {} channels", values.label(), values.shape(), channels);
  require(values.rank() == 1, "{}", mismatch);
  const Dim excess = values.shape()[0] - channels;
  values.graph().add_guard({min(excess, -excess), mismatch});
  return reshape(values, joined(Shape{channels}, Shape(image.rank() - 2, 1)));
}

}  // namespace fusewright
