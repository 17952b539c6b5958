// A transposed convolution is a convolution, with the filters mirrored, of the input spread out by
// the strides. Most of that input would be zeros. So each phase of the result, which is the
// positions that are equal modulo the strides, is computed by a dense convolution with only the
// taps that reach it.
#include <algorithm>

#include <fusewright/ops/conv.h>

namespace fusewright {
namespace {

Dim transposed_extent(const WindowAxis& axis) {
  return (axis.extent - 1) * axis.stride + axis.reach() - axis.before - axis.after;
}

/// A depth-to-space and a crop. The channels, which lie along `axis`, are [phases…, filter].
struct InterleavePhases {
  int64_t axis = 1;
  std::vector<int64_t> strides;
  Shape offsets, extents;
  void attributes(Attributes& a) {
    a.axis("axis", axis);
    a.integers("strides", strides);
    a.dims("offsets", offsets);
    a.dims("extents", extents);
  }

  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    const int channel = normalize_axis(axis, x.rank());
    const Axes spatial = without(axis_range(0, x.rank()), {0, channel});
    require(strides.size() == spatial.size() && offsets.size() == spatial.size() &&
                extents.size() == spatial.size() &&
                std::ranges::all_of(strides, [](int64_t s) { return s > 0; }),
            "each spatial axis of {} needs a positive stride, an offset and an extent", x.type());
    const Dim phases = product(Shape(strides.begin(), strides.end()));
    Shape shape = with(x.shape(), channel, x.extent(channel) / phases);
    require_equal(shape[channel] * phases, x.extent(channel),
                  "the phases must divide the channels");
    for (size_t k = 0; k < spatial.size(); ++k) {
      shape[spatial[k]] = extents[k];
      require_at_least(min(offsets[k], x.extent(spatial[k]) * strides[k] - offsets[k] - extents[k]),
                       0, "the crop must lie inside the image");
    }
    return compute("y", shape, [&](const Index& i) {
      Index source = i;
      Expr phase = 0;
      for (size_t k = 0; k < spatial.size(); ++k) {
        const Expr position = i[spatial[k]] + offsets[k];
        source[spatial[k]] = position / Dim(strides[k]);
        phase = phase * Dim(strides[k]) + position % Dim(strides[k]);
      }
      return x(with(source, channel, phase * shape[channel] + i[channel]));
    });
  }
};

const Op<InterleavePhases> interleave_phases_op{
    {.name = "interleave_phases",
     .examples = {
         {{f32({"n", 38, 5})},
          {{"strides", Shape{2}}, {"offsets", Shape{1}}, {"extents", Shape{8}}}},
         {{f32({"n", 4, 57})},
          {{"axis", 2}, {"strides", Shape{3}}, {"offsets", Shape{0}}, {"extents", Shape{12}}}}}}};

struct ConvTranspose : ConvSettings {
  std::vector<int64_t> output_padding;
  Shape output_shape;  // decides the pads, if it is given
  void attributes(Attributes& a) {
    ConvSettings::attributes(a);
    a.integers("output_padding", output_padding);
    a.dims("output_shape", output_shape);
  }

  [[nodiscard]] Value mirrored(Value weights) const {
    const Shape shape = weights.shape();
    require(groups > 0, "there cannot be {} groups", groups);
    const Shape taps = without(shape, {0, 1});
    weights =
        moveaxis(reshape(weights, joined(Shape{groups, shape[0] / groups, shape[1]}, taps)), 1, 2);
    weights = reshape(weights, joined(Shape{groups * shape[1], shape[0] / groups}, taps));
    for (int axis = 2; axis < weights.rank(); ++axis) weights = flip(weights, axis);
    return weights;
  }

  /// Whether all phases have the same number of taps, and so can be one convolution.
  [[nodiscard]] bool are_phases_alike(const std::vector<WindowAxis>& axes) const {
    return groups == 1 && std::ranges::all_of(axes, [](const WindowAxis& axis) {
             return axis.taps % axis.stride == 0;
           });
  }

  [[nodiscard]] bool suits_phases(const std::vector<WindowAxis>& axes) const {
    constexpr int max_convolutions = 16;
    Dim phases = 1;
    for (const WindowAxis& axis : axes) {
      if (axis.dilation != 1 || !axis.taps.is_constant() || axis.taps.value() < axis.stride)
        return false;
      phases = phases * axis.stride;
    }
    return phases != 1 && (are_phases_alike(axes) || phases.value() <= max_convolutions);
  }

  [[nodiscard]] Value by_phases(Value x, Value weights, std::optional<Value> bias,
                                const std::vector<WindowAxis>& axes) const {
    InterleavePhases interleave;
    std::vector<Value> filters{weights};
    for (int i = 0; i < std::ssize(axes); ++i) {
      const WindowAxis& axis = axes[i];
      interleave.strides.push_back(axis.stride);
      interleave.offsets.push_back(axis.before % axis.stride);
      interleave.extents.push_back(transposed_extent(axis));
      // The taps are mirrored, so those of a phase end that far from the last.
      for (const Value& all : std::exchange(filters, {})) {
        for (int64_t phase = 0; phase < axis.stride; ++phase) {
          const Dim last = axis.taps - 1 - phase;
          filters.push_back(
              slice(all, 2 + i, last % axis.stride, last / axis.stride + 1, axis.stride));
        }
      }
    }
    if (are_phases_alike(axes)) {
      if (bias) bias = tile(*bias, {filters.size()});
      filters = {concat(filters, 0)};
    }
    std::vector<Value> phases;
    for (const Value& own : filters) {
      Padding padding{{0, 0}, {0, 0}};
      for (int i = 0; i < std::ssize(axes); ++i) {
        const WindowAxis& axis = axes[i];
        padding.before.push_back(own.shape()[2 + i] - 1 - axis.before / axis.stride);
        padding.after.push_back((axis.before + transposed_extent(axis) - 1) / axis.stride -
                                (axis.extent - 1));
      }
      phases.push_back(padded_conv(x, padding, own, bias, {}));
    }
    return interleave_phases_op(interleave, phases.size() == 1 ? phases[0] : concat(phases, 1));
  }

  [[nodiscard]] Value lower(Value x, Value weights, std::optional<Value> bias) const {
    std::vector<WindowAxis> axes = axes_of(x, weights);
    const Shape wanted =
        output_shape.size() == x.shape().size() ? without(output_shape, {0, 1}) : output_shape;
    require((wanted.empty() || wanted.size() == axes.size()) &&
                (output_padding.empty() || output_padding.size() == axes.size()),
            "output_shape and output_padding must have one entry for each spatial axis");
    for (size_t i = 0; i < axes.size(); ++i) {
      WindowAxis& axis = axes[i];
      const Dim extra = output_padding.empty() ? 0 : output_padding[i];
      if (!wanted.empty() || window.auto_pad.starts_with("SAME")) {
        const Dim whole = (axis.extent - 1) * axis.stride + axis.reach() + extra;
        const Dim total = whole - (wanted.empty() ? axis.extent * axis.stride : wanted[i]);
        axis.before = (max(total, 0) + (window.auto_pad == "SAME_UPPER" ? 0 : 1)) / 2;
        axis.after = total - axis.before;
      }
      axis.after = axis.after - extra;
    }
    if (suits_phases(axes)) return by_phases(x, mirrored(weights), bias, axes);
    Padding padding{{0, 0}, {0, 0}, {0, 0}};
    for (const WindowAxis& axis : axes) {
      padding.before.push_back(axis.reach() - 1 - axis.before);
      padding.after.push_back(axis.reach() - 1 - axis.after);
      padding.between.push_back(axis.stride - 1);
    }
    return padded_conv(x, padding, mirrored(weights), bias, {});
  }
};

const Op<ConvTranspose> conv_transpose_op{
    {.name = "conv_transpose",
     .onnx = "ConvTranspose",
     .operands = {"input", "weight", "bias"},
     .examples = {{{f32({"n", 4, 5, 6}), f32({4, 3, 3, 2}), f32({6})},
                   {{"strides", Shape{2, 3}}, {"group", 2}, {"pads", Shape{1, 0, 0, 1}}}}}}};

}  // namespace

Value conv_transpose(Value x, Value weights, std::optional<Value> bias, Window window, int groups) {
  return conv_transpose_op.all({{std::move(window), groups}}, with_optional({x, weights}, bias))[0];
}

}  // namespace fusewright
