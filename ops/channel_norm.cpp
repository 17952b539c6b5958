// The norms of images, which have a scale and a bias for each channel.
#include <fusewright/ops/window.h>

namespace fusewright {
namespace {

/// Statistics and parameters may have types of their own. All is computed in at least f32.
Value widened(Value value, Value x) {
  require(is_float(x.dtype()), "takes a floating-point type, not {}", x.dtype());
  return cast(value, widen(x.dtype()));
}

Value scale_and_shift(Value normal, Value scale, Value bias, Value x) {
  return cast(normal * along_channels(widened(scale, x), x) + along_channels(widened(bias, x), x),
              x.dtype());
}

struct BatchNorm {
  double epsilon = 1e-5;
  void attributes(Attributes& a) { a.number("epsilon", epsilon); }

  [[nodiscard]] Value lower(Value x, Value scale, Value bias, Value mean, Value variance) const {
    return scale_and_shift(widened(x, x) - along_channels(widened(mean, x), x),
                           widened(scale, x) / sqrt(widened(variance, x) + epsilon), bias, x);
  }
};

const Op<BatchNorm> batch_norm_op{
    {.name = "batch_norm",
     .operands = {"input", "scale", "bias", "mean", "variance"},
     .examples = {
         {{f16({"n", 3, 19}), f32({3}), f32({3}), f32({3}), f32({3})}, {{"epsilon", 2}}}}}};

struct InstanceNorm {
  double epsilon = 1e-5;
  void attributes(Attributes& a) { a.number("epsilon", epsilon); }

  /// The mean and the variance are those of each channel first, and are then merged over a group.
  /// So the image is never reshaped, and may have any layout.
  [[nodiscard]] Value in_groups(const Dim& groups, Value x, Value scale, Value bias) const {
    const Value image = widened(x, x);
    const Axes axes = axis_range(2, x.rank());
    const Shape channels{x.shape()[0], x.shape()[1]};
    const Shape grouped{channels[0], groups, channels[1] / groups};
    const auto over_pixels = [&](Value y) {
      return axes.empty() ? y : mean(y, {axes.begin(), axes.end()}, true);
    };
    const auto over_group = [&](Value y) {
      if (groups == channels[1]) return y;
      return reshape(broadcast_to(mean(reshape(y, grouped), {2}, true), grouped), y.shape());
    };
    const Value own_mean = over_pixels(image);
    // With the other sign this could be the difference below, which would be stored for its two
    // users.
    const Value spread = own_mean - image;
    const Value center = over_group(own_mean);
    const Value variance =
        over_group(over_pixels(spread * spread) + (own_mean - center) * (own_mean - center));
    const Value factor = along_channels(widened(scale, x), x) / sqrt(variance + epsilon);
    return cast((image - center) * factor + along_channels(widened(bias, x), x), x.dtype());
  }

  [[nodiscard]] Value lower(Value x, Value scale, Value bias) const {
    require(x.rank() >= 2, "{} has no channel axis", x.type());
    // Exporters write a group norm as the instance norm of an image that is reshaped to its groups.
    const Value image = storage_of(x);
    const Dim groups = x.shape()[1];
    if (image == x || image.rank() < 3 || image.shape()[0] != x.shape()[0] ||
        !groups.is_constant() || groups == 0 || image.shape()[1] % groups != 0) {
      return in_groups(groups, x, scale, bias);
    }
    const auto per_channel = [&](Value values) {
      const Value column = reshape(along_channels(values, x), {groups, 1});
      return reshape(broadcast_to(column, {groups, image.shape()[1] / groups}), {image.shape()[1]});
    };
    return reshape(in_groups(groups, image, per_channel(scale), per_channel(bias)), x.shape());
  }
};

const Op<InstanceNorm> instance_norm_op{{.name = "instance_norm",
                                         .onnx = "InstanceNormalization",
                                         .operands = {"input", "scale", "bias"},
                                         .examples = {{{f32({2, 3, "n"}), f32({3}), f32({3})}}}}};

struct GroupNorm : InstanceNorm {
  int64_t groups = 1;
  void attributes(Attributes& a) {
    InstanceNorm::attributes(a);
    a.integer("num_groups", groups);
  }

  [[nodiscard]] Value lower(Value x, Value scale, Value bias) const {
    const std::string mismatch =
        fmt::format("the channels of {} do not divide into {} groups", x.type(), groups);
    require(x.rank() >= 2 && groups > 0, "{}", mismatch);
    x.graph().add_guard({-(x.shape()[1] % groups), mismatch});
    return in_groups(groups, x, scale, bias);
  }
};

const Op<GroupNorm> group_norm_op{
    {.name = "group_norm",
     .operands = {"input", "scale", "bias"},
     .examples = {{{f32({"n", 6, 5, 4}), f32({6}), f32({6})}, {{"num_groups", 2}}}}}};

}  // namespace

Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance, double epsilon) {
  return batch_norm_op({epsilon}, x, scale, bias, mean, variance);
}

Value instance_norm(Value x, Value scale, Value bias, double epsilon) {
  return instance_norm_op({epsilon}, x, scale, bias);
}

Value group_norm(Value x, Value scale, Value bias, int groups, double epsilon) {
  return group_norm_op({{epsilon}, groups}, x, scale, bias);
}

}  // namespace fusewright
