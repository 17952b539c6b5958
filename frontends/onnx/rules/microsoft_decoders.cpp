// Rules for the ops that ONNX Runtime GenAI's builder writes.
#include <algorithm>
#include <limits>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/rules/heads.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

/// [batch, length], from the first position of each sequence, or of all.
Value positions_from(Value first, const Dim& length) {
  return reshape(cast(first, DType::i64), {-1, 1}) + arange(first.graph(), length);
}

/// `x` is [batch, heads, length, width]. The tables have a row of angles for each position.
Value rotated(Value x, Value positions, Value cos, Value sin, bool interleaved) {
  require(cos.rank() == 2 && positions.rank() == 2,
          "the angles are {} and the positions {}, but both must be matrices", cos.shape(),
          positions.shape());
  const auto angles = [&](Value table) { return expand_dims(gather(table, positions), 1); };
  return rotary_embedding(x, angles(cos), angles(sin), interleaved);
}

Values microsoft_rotary_rule(NodeView& n) {
  require(n.number("scale", 1) == 1 && !n.flag("is_packed_batching"),
          "scale and is_packed_batching are not supported");
  require(n[0].rank() >= 3 && n[2].rank() == 2, "cannot rotate {} by angles of {}", n[0].shape(),
          n[2].shape());
  n.ignore({"rotary_embedding_dim"});  // The tables say it too.
  int64_t heads = n.integer("num_heads", 0);
  const bool is_flat = n[0].rank() == 3;
  if (heads == 0 && is_flat) heads = (n[0].shape()[2] / (2 * n[2].shape()[1])).value();
  const Value x = is_flat ? by_heads(n[0], heads) : n[0];
  const Value positions = n[1].rank() == 2 ? n[1] : positions_from(n[1], x.shape()[2]);
  const Value y = rotated(x, positions, n[2], n[3], n.flag("interleaved"));
  return {is_flat ? merge_heads(y) : y};
}

/// Each sequence of the batch has its own length, and is padded at its end.
class GroupQueryAttention {
 public:
  explicit GroupQueryAttention(NodeView& n) : n_(n) {
    require(!n.flag("smooth_softmax") && !n.flag("qk_output") && !n.flag("sliding_window_cache"),
            "smooth_softmax, qk_output and sliding_window_cache are not supported");
    for (const char* name : {"k_quant_type", "v_quant_type"}) n.choice(name, {"NONE"});
    for (const size_t operand : {head_sink, query_lengths})
      require(!n.has(operand), "head_sink and query_seqlens are not supported");
  }

  Values results() {
    Values parts = projections();
    const Dim& fresh = parts[0].shape()[2];
    const Value last = reshape(cast(n_[last_positions], DType::i64), {-1});
    const Value first = maximum(last + 1 - scalar(n_.graph(), fresh), scalar_like(last, 0));
    const Value positions = positions_from(first, fresh);
    for (const int i : {0, 1}) parts[i] = normalized(parts[i], i);
    const bool interleaved = n_.flag("rotary_interleaved");
    for (int i = 0; i < 2 && n_.flag("do_rotary"); ++i) {
      const Value at = n_.optional(position_ids).value_or(positions);
      parts[i] = rotated(parts[i], at, n_[cos], n_[sin], interleaved);
    }
    for (const int i : {1, 2}) parts[i] = cached(n_.optional(past_key + i - 1), parts[i], first);
    const Value y =
        attention(parts[0], parts[1], parts[2], mask(positions, last, parts[1].shape()[2]),
                  {.scale = n_.number("scale", 0), .softcap = n_.number("softcap", 0)});
    return {merge_heads(y), parts[1], parts[2]};
  }

 private:
  enum Operand : uint8_t {
    past_key = 3,
    last_positions = 5,
    total_length,
    cos,
    sin,
    position_ids,
    bias,
    head_sink,
    query_norm = 14,
    query_lengths = 16
  };

  /// The queries, keys and values, by heads.
  Values projections() {
    const auto heads = n_.get<int64_t>("num_heads");
    const auto shared = n_.get<int64_t>("kv_num_heads");
    if (n_.has(1))
      return {by_heads(n_[0], heads), by_heads(n_[1], shared), by_heads(n_[2], shared)};
    return split(by_heads(n_[0], heads + 2 * shared), 1, {heads, shared, shared});
  }

  Value normalized(Value x, int part) {
    const double epsilon = n_.number(part == 0 ? "q_norm_epsilon" : "k_norm_epsilon",
                                     n_.number("qk_norm_epsilon", 1e-6));
    return n_.has(query_norm + part) ? rms_norm(x, n_[query_norm + part], -1, epsilon) : x;
  }

  /// A past that has room for the total length already keeps its size.
  Value cached(std::optional<Value> past, Value fresh, Value first) {
    require(!past || past->rank() == 4, "the past must be [batch, heads, length, width]");
    // The builder leaves the width of the cache open, for formats that pack it.
    const std::optional<std::string> width = past ? past->shape()[3].symbol() : std::nullopt;
    if (width && fresh.shape()[3].is_constant() &&
        std::ranges::count(n_.graph().symbols(), *width) > 0)
      throw MustFix(*width, fresh.shape()[3]);
    const Dim added = max(n_.size(total_length) - (past ? past->shape()[2] : 0), 0);
    const Value room = broadcast_to(scalar_like(fresh, 0), with(fresh.shape(), 2, added));
    return update_slice(past ? concat({*past, room}, 2) : room, fresh, 2, 0, first);
  }

  Value mask(Value positions, Value last, const Dim& keys) {
    Graph& graph = n_.graph();
    const Value key = arange(graph, keys);
    const Value behind = expand_dims(expand_dims(positions, 1), 3) - key;
    Value visible = n_.flag("causal", true) ? greater_equal(behind, scalar(graph, 0))
                                            : less_equal(key, reshape(last, {-1, 1, 1, 1}));
    if (const int64_t window = n_.integer("local_window_size", -1); window >= 0)
      visible = logical_and(visible, less(behind, scalar(graph, window)));
    if (!n_.has(bias)) return visible;
    const Value never = scalar_like(n_[bias], -std::numeric_limits<double>::infinity());
    const Padding to_keys{.after = {0, 0, 0, keys - n_[bias].shape().back()}};
    return where(visible, pad(n_[bias], to_keys, never), never);
  }

  NodeView& n_;
};

}  // namespace

Rules microsoft_decoder_rules() {
  return {
      {"com.microsoft::GroupQueryAttention",
       [](NodeView& n) { return GroupQueryAttention(n).results(); }},
      {"com.microsoft::RotaryEmbedding", microsoft_rotary_rule},
  };
}

}  // namespace fusewright::onnx
