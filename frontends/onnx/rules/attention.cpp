// Rules for the layers of sequence models.
#include <limits>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/rules/heads.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

/// The element of a mask of that type that hides a key.
Value hidden_like(Value mask) {
  return scalar_like(mask, is_float(mask.dtype()) ? -std::numeric_limits<double>::infinity() : 0);
}

/// Which keys each query may see, by their positions alone. `past` counts the keys before the first
/// query.
std::optional<Value> visible_keys(NodeView& n, const Dim& queries, const Dim& keys, const Dim& past,
                                  bool causal) {
  const int64_t left = n.integer("left_window_size", -1);
  const int64_t right = n.integer("right_window_size", -1);
  if (left < 0 && right < 0 && !n.has(6)) return std::nullopt;
  Graph& graph = n.graph();
  const Value key = arange(graph, keys);
  const Value valid = n.has(6) ? reshape(n[6], {-1, 1, 1, 1}) : scalar(graph, past + queries);
  const Value behind =
      expand_dims(arange(graph, queries), 1) + (valid - scalar(graph, queries)) - key;
  Value visible = n.has(6) ? less(key, valid) : scalar(graph, 1, DType::boolean);
  if (left >= 0) visible = logical_and(visible, less_equal(behind, scalar(graph, left)));
  if (right >= 0 || causal) {
    visible = logical_and(visible, greater_equal(behind, scalar(graph, causal ? 0 : -right)));
  }
  return visible;
}

Values attention_rule(NodeView& n) {
  n.ignore({"softmax_precision"});
  const bool flat = n[0].rank() == 3;
  const auto with_heads = [&](Value x, const char* attribute) {
    const int64_t heads = n.integer(attribute, 0);
    require(flat || x.rank() == 4, "{:?} is {} but must have rank 3 or 4", x.label(), x.type());
    return flat ? by_heads(x, heads) : x;
  };
  const Value queries = with_heads(n[0], "q_num_heads");
  Value keys = with_heads(n[1], "kv_num_heads");
  Value values = with_heads(n[2], "kv_num_heads");
  const Dim fresh = keys.shape()[2];
  if (n.has(4) || n.has(5)) {
    keys = concat({n[4], keys}, 2);
    values = concat({n[5], values}, 2);
  }
  const Dim length = keys.shape()[2];

  std::optional<Value> mask = n.optional(3);
  if (mask && mask->dtype() != DType::boolean) mask = cast(*mask, queries.dtype());
  if (mask && mask->rank() > 0 && n.opset() >= 24) {
    // A short mask hides the keys beyond it.
    const Shape after = with(Shape(mask->rank()), mask->rank() - 1, length - mask->shape().back());
    mask = pad(*mask, {.after = after}, hidden_like(*mask));
  }
  const bool causal = n.flag("is_causal");
  const auto visible = visible_keys(n, queries.shape()[2], length, length - fresh, causal);
  if (visible) mask = mask ? where(*visible, *mask, hidden_like(*mask)) : visible;

  Values operands{queries, keys, values};
  if (mask) operands.push_back(*mask);
  const Values results = n.graph().apply(find_op("attention"), operands,
                                         {{"scale", n.number("scale", 0)},
                                          {"softcap", n.number("softcap", 0)},
                                          {"causal", causal && !visible ? 1 : 0},
                                          {"past", Shape{length - fresh}}});
  const int64_t stage = n.integer("qk_matmul_output_mode", 0);
  require(stage >= 0 && stage <= 3, "qk_matmul_output_mode cannot be {}", stage);
  return {flat ? merge_heads(results[0]) : results[0], keys, values, results[1 + stage]};
}

Values rotary_rule(NodeView& n) {
  const int64_t heads = n.integer("num_heads", 0);
  const Value x = n[0].rank() == 4 ? n[0] : split_heads(n[0], heads);
  const int64_t given = n.integer("rotary_embedding_dim", 0);
  const Dim pairs = (given == 0 ? x.shape()[3] : given) / 2;
  const auto angles = [&](Value cache) {
    if (n.has(3)) cache = gather(cache, n[3]);
    require(cache.rank() == 3, "the angles are {} but must be [batch, length, pairs]",
            cache.shape());
    return expand_dims(slice(cache, 2, 0, pairs), n[0].rank() == 4 ? 1 : 2);
  };
  return {reshape(rotary_embedding(x, angles(n[1]), angles(n[2]), n.flag("interleaved")),
                  n[0].shape())};
}

Values causal_conv(NodeView& n) {
  require(n[0].rank() == 3 && n[1].rank() == 3,
          "takes [batch, channels, length] and [channels, 1, taps]");
  const int64_t dilation = n.integer("dilation", 1);
  const Dim history = (n[1].shape()[2] - 1) * dilation;
  const Dim length = n[0].shape()[2];
  const Value whole = n.has(3) ? concat({n[3], n[0]}, 2)
                               : pad(n[0], {.before = {0, 0, history}}, scalar_like(n[0], 0));
  const Value state = slice(whole, 2, length, history);
  const bool activated = n.choice("activation", {"none", "silu", "swish"}) != "none";
  if (length == 0) return {n[0], state};
  const Value y =
      conv(widen(whole), widen(n[1]), n.has(2) ? std::optional(widen(n[2])) : std::nullopt,
           {.dilations = {dilation}}, static_cast<int>(n[0].shape()[1].value()));
  return {cast(activated ? call("swish", {y}) : y, n[0].dtype()), state};
}

Values linear_attention_rule(NodeView& n) {
  n.ignore({"chunk_size"});
  const std::string rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
  require(n.has(4) == rule.starts_with("gated") && n.has(5) == rule.ends_with("delta"),
          "decay goes with the gated rules, and beta with the delta rules");
  const auto key_heads = n.get<int64_t>("kv_num_heads");
  const int64_t value_heads = n.integer("v_num_heads", 0);
  const int64_t heads = value_heads == 0 ? key_heads : value_heads;
  const auto repeated = [&](Value x) {
    const Shape& s = x.shape();
    const Value copies =
        broadcast_to(expand_dims(x, 3), {s[0], s[1], s[2], heads / key_heads, s[3]});
    return heads == key_heads ? x : reshape(copies, with(s, 2, heads));
  };
  const Value keys = repeated(split_heads(n[1], key_heads));
  const Value queries = repeated(split_heads(n[0], n.get<int64_t>("q_num_heads")));
  const Value values = split_heads(n[2], heads);
  const Shape state{values.shape()[0], heads, keys.shape()[3], values.shape()[3]};

  LinearAttentionOptions options{.scale = n.number("scale", 0), .keeps_states = n.wants(2)};
  if (n.has(4)) options.decay = split_heads(n[4], heads);
  if (n.has(5)) options.beta = expand_dims(n[5], 3);
  const auto [y, last, all] = linear_attention(
      queries, keys, values, broadcast_to(n.has(3) ? n[3] : scalar_like(n[0], 0), state), options);
  const Shape& shape = y.shape();
  return with_optional({reshape(y, {shape[0], shape[1], shape[2] * shape[3]}), last}, all);
}

}  // namespace

Rules attention_rules() {
  return {
      {"Attention", attention_rule},
      {"CausalConvWithState", causal_conv},
      {"LinearAttention", linear_attention_rule},
      {"RotaryEmbedding", rotary_rule},
  };
}

}  // namespace fusewright::onnx
