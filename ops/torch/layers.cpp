// The layers of torch.nn.functional.
#include <fusewright/ops/torch/function.h>

namespace fusewright::torch {
namespace {

/// One number stands for all the spatial dims.
template <typename List>
List for_each_dim(List list, int dims) {
  return list.size() == 1 ? List(dims, list[0]) : list;
}

/// Applies `layer` to the first operand, which may be one image with no batch dim.
Value batched(const Call& c, int dims, const std::function<Value(Value)>& layer) {
  require(c[0].rank() == dims + 1 || c[0].rank() == dims + 2,
          "takes a tensor of rank {} or {}, not {}", dims + 1, dims + 2, c[0].shape());
  if (c[0].rank() == dims + 2) return layer(c[0]);
  const Value y = layer(expand_dims(c[0], 0));
  return reshape(y, without(y.shape(), {0}));
}

Window window_of(const Call& c, int dims) {
  const Shape padding = for_each_dim(c.extents("padding"), dims);
  Window window{for_each_dim(c.integers("stride"), dims), {}, joined(padding, padding)};
  if (c.kwargs.contains("dilation")) window.dilations = for_each_dim(c.integers("dilation"), dims);
  return window;
}

/// A pool's stride is by default its size, and its padding is at most half of that.
std::pair<std::vector<int64_t>, Window> pool_of(const Call& c, int dims) {
  Window window = window_of(c, dims);
  const std::vector<int64_t> size = for_each_dim(c.integers("kernel_size"), dims);
  require(std::ssize(size) == dims && window.pads.size() == 2 * size.size(),
          "kernel_size and padding must be one number, or {}", dims);
  for (int i = 0; i < dims; ++i) {
    c[0].graph().add_guard({size[i] / 2 - window.pads[i], "padding is over half of kernel_size"});
  }
  if (window.strides.empty()) window.strides = size;
  return {size, window};
}

void define_windows(int dims, const char* conv_name, const char* transposed_name,
                    const char* max_name, const char* average_name) {
  const TensorType image = f32(joined(Shape{3, 4}, Shape(dims, 7 - dims)));
  const auto filters = [&](int count, int depth, int taps) {
    return f32(joined(Shape{count, depth}, Shape(dims, taps)));
  };
  const std::vector kwargs{integers("stride", {1}), extents("padding", {0}),
                           integers("dilation", {1}), integer("groups", 1)};
  define({.names = {conv_name},
          .about = "Slides each filter over the image, and sums products over its window and its "
                   "group of channels.",
          .operands = {"input", "weight", "bias?"},
          .kwargs = kwargs,
          .examples = {{{image, filters(7, 4, 2), f32({7})}},
                       {{image, filters(6, 2, 3), f32({6})}, {{"groups", 2}}}}},
         [=](const Call& c) {
           return batched(c, dims, [&](Value x) {
             return conv(x, c[1], c.optional(2), window_of(c, dims),
                         static_cast<int>(c.integer("groups")));
           });
         });
  define({.names = {transposed_name},
          .about = "The transpose of a convolution.",
          .operands = {"input", "weight", "bias?"},
          .kwargs = kwargs,
          .examples = {{{image, filters(4, 5, 2), f32({5})}}}},
         [=](const Call& c) {
           return batched(c, dims, [&](Value x) {
             return conv_transpose(x, c[1], c.optional(2), window_of(c, dims),
                                   static_cast<int>(c.integer("groups")));
           });
         });
  const std::vector pooling{integers("kernel_size", {2}), integers("stride"),
                            extents("padding", {0}), flag("ceil_mode")};
  define({.names = {max_name},
          .about = "The largest element of each window.",
          .kwargs = joined(pooling, {integers("dilation", {1})}),
          .examples = {{{image}}}},
         [=](const Call& c) {
           const auto pool = pool_of(c, dims);
           return batched(c, dims, [&](Value x) {
             return max_pool(x, pool.first, pool.second, c.flag("ceil_mode"));
           });
         });
  define({.names = {average_name},
          .about = "The mean of each window.",
          .kwargs = joined(pooling, {flag("count_include_pad", true)}),
          .examples = {{{image}}}},
         [=](const Call& c) {
           const auto pool = pool_of(c, dims);
           return batched(c, dims, [&](Value x) {
             return average_pool(x, pool.first, pool.second, c.flag("ceil_mode"),
                                 c.flag("count_include_pad"));
           });
         });
}

/// Our op `name` over the last dims. Unlike ours, PyTorch's weight and bias do not broadcast.
Value normalize_last_dims(const Call& c, const char* name) {
  const Shape& shape = c.extents("normalized_shape");
  const int count = static_cast<int>(shape.size());
  for (const Value& operand : c.operands) {
    const std::string mismatch = fmt::format("normalized_shape is {} but {:?} is {}", shape,
                                             operand.label(), operand.shape());
    require(count > 0 && (operand == c[0] ? operand.rank() >= count : operand.rank() == count),
            "{}", mismatch);
    for (int back = 1; back <= count; ++back) {
      require_equal(operand.graph(), operand.shape().end()[-back], shape.end()[-back], mismatch);
    }
  }
  Values operands = c.operands;
  if (operands.size() == 1) operands.push_back(scalar_like(c[0], 1));
  return call(name, operands, {{"axis", -count}, {"epsilon", c.number("eps")}});
}

/// Operand `index`, or else `fill` for each channel.
Value per_channel(const Call& c, size_t index, double fill) {
  require(c[0].rank() >= 2, "{} has no channels", c[0].shape());
  return c.optional(index) ? c[index] : broadcast_to(scalar_like(c[0], fill), {c[0].shape()[1]});
}

void define_norms() {
  const std::vector kwargs{extents("normalized_shape"), number("eps", 1e-5)};
  const Attrs last{{"normalized_shape", 6}};
  define(
      {.names = {"layer_norm"},
       .about = "Gives each row of normalized_shape mean 0 and variance 1, then scales and shifts.",
       .operands = {"input", "weight?", "bias?"},
       .kwargs = kwargs,
       .examples = {{{f32({4, 6}), f32({6}), f32({6})}, last},
                    {{f32({4, 5, 6}), f32({5, 6}), f32({5, 6})},
                     {{"normalized_shape", Shape{5, 6}}}}}},
      [](const Call& c) { return normalize_last_dims(c, "layer_norm"); });
  define({.names = {"rms_norm"},
          .about = "Divides each row of normalized_shape by its root mean square, then scales.",
          .operands = {"input", "weight?"},
          .kwargs = kwargs,
          .examples = {{{f32({4, 6}), f32({6})}, last},
                       {{f32({4, 5, 6}), f32({5, 6})}, {{"normalized_shape", Shape{5, 6}}}}}},
         [](const Call& c) { return normalize_last_dims(c, "rms_norm"); });
  const TensorType image = f32({3, 4, 5});
  const TensorType channels = f32({4});
  define({.names = {"group_norm"},
          .about = "Normalizes each group of channels of each sample.",
          .operands = {"input", "weight?", "bias?"},
          .kwargs = {integer("num_groups", 2), number("eps", 1e-5)},
          .examples = {{{image, channels, channels}}}},
         [](const Call& c) {
           return group_norm(c[0], per_channel(c, 1, 1), per_channel(c, 2, 0),
                             static_cast<int>(c.integer("num_groups")), c.number("eps"));
         });
  define({.names = {"batch_norm"},
          .about = "Normalizes each channel by stored statistics.",
          .operands = {"input", "running_mean", "running_var", "weight?", "bias?"},
          .kwargs = {number("eps", 1e-5)},
          .examples = {{{image, channels, channels, channels, channels}}}},
         [](const Call& c) {
           return batch_norm(c[0], per_channel(c, 3, 1), per_channel(c, 4, 0), c[1], c[2],
                             c.number("eps"));
         });
}

void define_layers() {
  define_windows(1, "conv1d", "conv_transpose1d", "max_pool1d", "avg_pool1d");
  define_windows(2, "conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d");
  define_windows(3, "conv3d", "conv_transpose3d", "max_pool3d", "avg_pool3d");
  define_norms();
  const TensorType keys = f32({2, 3, 5, 4});
  define({.names = {"scaled_dot_product_attention"},
          .about = "softmax(query @ key.T / sqrt(width) + attn_mask) @ value.",
          .operands = {"query", "key", "value", "attn_mask?"},
          .kwargs = {flag("is_causal")},
          .examples = {{{f32({2, 3, 6, 4}), keys, keys}}}},
         [](const Call& c) {
           return attention(c[0], c[1], c[2], c.optional(3), {.causal = c.flag("is_causal")});
         });
}

const bool torch_layers = (define_layers(), true);

}  // namespace
}  // namespace fusewright::torch
