// The layers of neural networks. Images are [batch, channels, spatial axes…], and sequences of
// heads are [batch, heads, length, width].
#pragma once

#include <fusewright/ops/ops.h>

namespace fusewright {

/// How a window moves over the spatial axes. An empty list means ones, or for `pads` zeros.
struct Window {
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  Shape pads;  ///< Before each axis, then after each.
  /// "SAME_UPPER" and "SAME_LOWER" pad so that the result has ceil(extent / stride) elements, with
  /// the odd one after or before. "VALID" does not pad.
  std::string auto_pad = "NOTSET";
};

/// `weights` is [filters, channels / groups, window…].
Value conv(Value x, Value weights, std::optional<Value> bias = {}, Window window = {},
           int groups = 1);
/// `weights` is [channels, filters / groups, window…].
Value conv_transpose(Value x, Value weights, std::optional<Value> bias = {}, Window window = {},
                     int groups = 1);

/// With `ceil_mode`, a last window may hang over the padding, if it starts before that.
Value max_pool(Value x, std::vector<int64_t> size, Window window = {}, bool ceil_mode = false);
Value average_pool(Value x, std::vector<int64_t> size, Window window = {}, bool ceil_mode = false,
                   bool count_pads = false);

/// The settings of ONNX's Resize, under its names.
struct Resampling {
  std::string mode = "nearest";  ///< Or "linear" or "cubic".
  std::string coordinate_transformation_mode = "half_pixel";
  std::string nearest_mode = "round_prefer_floor";
  double cubic_coeff_a = -0.75;
  bool exclude_outside = false;
  bool antialias = false;
  double scale = 0;  ///< With 0, it is the new extent over the old.
  // For "tf_crop_and_resize": the part of the axis to take, and what lies outside the axis.
  double roi_start = 0;
  double roi_end = 1;
  double extrapolation_value = 0;
};
/// Gives one axis a new extent. `scale` is for one that is known only at run time.
Value resize(Value x, int axis, Dim extent, Resampling how = {}, std::optional<Value> scale = {});

/// `grid` is [batch, positions…, coordinates]. The coordinates run from -1 to 1, and the first is
/// that of the last axis of `x`. `mode` is "linear", "nearest" or "cubic", and `padding` is
/// "zeros", "border" or "reflection".
Value grid_sample(Value x, Value grid, std::string mode = "linear", std::string padding = "zeros",
                  bool align_corners = false);

struct NmsOptions {
  Dim max_per_class;
  Value iou_threshold;                   ///< A box is dropped if it overlaps a better one by more.
  std::optional<Value> score_threshold;  ///< A box must score more.
  bool center_point_box = false;         ///< Boxes are a center and a size, and not two corners.
};
/// `boxes` is [batch, boxes, 4] and `scores` is [batch, classes, boxes]. Gives a row of [batch,
/// class, box] for each box that is kept, the best of each class first. Their number depends on the
/// data.
Value non_max_suppression(Value boxes, Value scores, const NmsOptions& options);

// `scale`, `bias` and the statistics have one element for each channel.
Value batch_norm(Value x, Value scale, Value bias, Value mean, Value variance,
                 double epsilon = 1e-5);
Value group_norm(Value x, Value scale, Value bias, int groups, double epsilon = 1e-5);
Value instance_norm(Value x, Value scale, Value bias, double epsilon = 1e-5);

struct AttentionOptions {
  double scale = 0;    ///< With 0, it is 1 / sqrt(width).
  double softcap = 0;  ///< If positive, a score s becomes softcap * tanh(s / softcap).
  bool causal = false;
  Dim past;  ///< With `causal`, query i sees the keys up to i + past.
};
/// `mask` is added to the scores, or if it is bool says which to keep. A query that sees no key
/// gives zeros. `keys` and `values` may have fewer heads, each shared by a run of query heads.
Value attention(Value queries, Value keys, Value values, std::optional<Value> mask = {},
                AttentionOptions options = {});

struct LinearAttentionOptions {
  std::optional<Value> decay;  ///< Logarithms of gates: [batch, length, heads, 1 or key width].
  std::optional<Value> beta;   ///< Rates of the delta rule: [batch, length, 1 or heads, 1].
  double scale = 0;            ///< With 0, it is 1 / sqrt(key width).
  bool keeps_states = false;
};
struct LinearAttention {
  Value result, state;
  std::optional<Value> states;  ///< That after each token, if they are kept.
};
/// The operands are [batch, length, heads, width], and the state is [batch, heads, key width, value
/// width]. A run of query heads may share one head of the state.
LinearAttention linear_attention(Value queries, Value keys, Value values, Value state,
                                 const LinearAttentionOptions& options = {});

/// Rotates pairs among the first 2 n elements of the last axis, where `cos` and `sin` broadcast to
/// [other axes…, n]. A pair is n apart, or with `interleaved` adjacent.
Value rotary_embedding(Value x, Value cos, Value sin, bool interleaved = false);

/// Pools the rows of `table` that each bag of `ids` names, by "sum", "mean" or "max". A bag runs
/// from its offset to the next one, and the last to the end. An empty bag gives zeros. `weights`
/// has a factor for each id.
Value embedding_bag(Value table, Value ids, Value offsets, std::string mode = "sum",
                    std::optional<Value> weights = {}, BadIds bad_ids = BadIds::error);

/// `scale` and `zero_point` are scalars; or vectors along `axis`; or with `block_size` they have
/// the rank of `x`, and one element for each run of that many along `axis`.
Value quantize(Value x, Value scale, Value zero_point, int axis = 1, int64_t block_size = 0);
Value dequantize(Value x, Value scale, Value zero_point, int axis = 1, int64_t block_size = 0);
/// round(x) + zero_point, saturated to the type of the zero point, or else to so many `bits`.
Value round_to_levels(Value x, Value zero_point, int bits = 0);

/// The fields of 2, 4 or 8 `bits` in a tensor of u8, the lowest first, along its last axis. They
/// are u8 if the `encoding` is "unsigned". They are i8 if it is "signed", which is two's
/// complement, or "excess", which subtracts 2^(bits - 1).
Value unpack_bits(Value x, int bits = 4, std::string encoding = "unsigned");
/// Between the bits of 8-bit floats, as u8, and f32. `format` is "e4m3fn", "e4m3fnuz", "e5m2" or
/// "e5m2fnuz".
Value decode_fp8(Value x, std::string format = "e4m3fn");
Value encode_fp8(Value x, std::string format = "e4m3fn", bool saturate = true);

}  // namespace fusewright
