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

  [[nodiscard]] Value in_groups(const Dim& groups, Value x, Value scale, Value bias) const {
    const Dim size = x.shape()[1] / groups * product(without(x.shape(), {0, 1}));
    const Value rows = reshape(widened(x, x), {x.shape()[0], groups, size});
    const Value normal = layer_norm(rows, scalar_like(rows, 1), scalar_like(rows, 0), -1, epsilon);
    return scale_and_shift(reshape(normal, x.shape()), scale, bias, x);
  }

  [[nodiscard]] Value lower(Value x, Value scale, Value bias) const {
    require(x.rank() >= 2, "{} has no channel axis", x.type());
    return in_groups(x.shape()[1], x, scale, bias);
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
