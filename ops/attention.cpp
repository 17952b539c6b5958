#include <cmath>

#include <fusewright/ops/nn.h>
#include <fusewright/ops/pointwise.h>

namespace fusewright {
namespace {

/// The results are the attended values, and then the scores at each stage: scaled, capped, masked,
/// and as probabilities. Only those that are used are computed.
struct Attention {
  AttentionOptions options;
  void attributes(Attributes& a) {
    a.number("scale", options.scale);
    a.number("softcap", options.softcap);
    a.flag("causal", options.causal);
    a.dim("past", options.past);
  }

  static Value share_heads(Value x, const Dim& heads) {
    const Dim own = x.shape()[1];
    if (own == heads) return x;
    x.graph().add_guard(
        {-(heads % own), fmt::format("{} query heads cannot share {} heads evenly", heads, own)});
    const Value runs = expand_dims(x, 2);
    return reshape(broadcast_to(runs, with(runs.shape(), 2, heads / own)),
                   with(x.shape(), 1, heads));
  }

  /// Each factor takes the root of the scale, so that the products stay in the range of f16.
  [[nodiscard]] Value scores(Value queries, Value keys) const {
    const Dim& width = queries.shape().back();
    if (options.scale == 0 && !width.is_constant()) {
      const Value root = 1 / sqrt(sqrt(scalar(queries.graph(), width, DType::f64)));
      return product_of(queries, keys, cast(root, queries.dtype()), cast(root, queries.dtype()));
    }
    const double scale = options.scale != 0 ? options.scale : 1 / std::sqrt(width.value());
    const double root = std::sqrt(std::abs(scale));
    return product_of(queries, keys, scalar_like(queries, std::copysign(root, scale)),
                      scalar_like(queries, root));
  }

  static Value product_of(Value queries, Value keys, Value query_factor, Value key_factor) {
    return matmul(queries * query_factor, transpose(keys * key_factor, {0, 1, 3, 2}));
  }

  /// What is added to the scores, if anything is.
  [[nodiscard]] std::optional<Value> bias(Value scores, std::optional<Value> mask) const {
    const Value zero = scalar_like(scores, 0);
    const Value never = scalar_like(scores, -std::numeric_limits<double>::infinity());
    if (mask && mask->dtype() == DType::boolean) mask = where(*mask, zero, never);
    if (!options.causal) return mask;
    Graph& graph = scores.graph();
    const Value last =
        expand_dims(arange(graph, scores.shape()[2]), 1) + scalar(graph, options.past);
    return where(less_equal(arange(graph, scores.shape()[3]), last), mask.value_or(zero), never);
  }

  [[nodiscard]] std::vector<Value> lower(Value queries, Value keys, Value values,
                                         std::optional<Value> mask) const {
    require(queries.rank() == 4 && keys.rank() == 4 && values.rank() == 4,
            "takes [batch, heads, length, width], not {}, {} and {}", queries.shape(), keys.shape(),
            values.shape());
    require(is_float(queries.dtype()), "takes a floating-point type, not {}", queries.dtype());
    const Dim& heads = queries.shape()[1];
    const Value scaled = scores(queries, share_heads(keys, heads));
    const Value capped =
        options.softcap > 0 ? tanh(scaled / options.softcap) * options.softcap : scaled;
    const std::optional<Value> added = bias(capped, mask);
    const Value masked = added ? capped + broadcast_to(*added, capped.shape()) : capped;
    const Value weights = call("softmax", {masked}, {{"zero_if_masked", 1}});
    return {matmul(cast(weights, values.dtype()), share_heads(values, heads)), scaled, capped,
            masked, weights};
  }
};

const Op<Attention> attention_op{
    {.name = "attention",
     .operands = {"queries", "keys", "values", "mask"},
     .examples = {{{f32({2, 4, "m", 8}), f32({2, 2, "n", 8}), f32({2, 2, "n", 5}), boolean({"n"})},
                   {{"causal", 1}, {"past", 2}}}}}};

struct Rotary {
  bool interleaved = false;
  void attributes(Attributes& a) { a.flag("interleaved", interleaved); }

  [[nodiscard]] Tensor algorithm(const Tensor& x, const Tensor& cos, const Tensor& sin) const {
    require_dtypes({x, cos, sin}, Takes::floats);
    const int last = normalize_axis(-1, x.rank());
    const Dim& pairs = cos.extent(-1);
    require_at_least(x.extent(last), 2 * pairs,
                     fmt::format("{} angles are too many for {}", pairs, x.shape()));
    require_at_least(pairs, 1, "there are no angles");
    const Shape angles = with(x.shape(), last, pairs);
    return compute("y", x.shape(), [&](const Index& i) {
      const Expr k = 2 * pairs == x.extent(last) ? i[last] : Halide::min(i[last], 2 * pairs - 1);
      const Expr is_first = interleaved ? k % 2 == 0 : k < pairs;
      const Expr partner = interleaved ? k / 2 * 2 + (1 - k % 2) : (k + pairs) % (2 * pairs);
      const Index pair = with(i, last, interleaved ? k / 2 : k % pairs);
      const Expr along = widen(x(i)) * widen(broadcast(cos, angles)(pair));
      const Expr across = widen(x(with(i, last, partner))) * widen(broadcast(sin, angles)(pair));
      const Expr rotated =
          cast(x.dtype(), Halide::select(is_first, along - across, along + across));
      return Halide::select(i[last] == k, rotated, x(i));
    });
  }
};

const Op<Rotary> rotary_op{
    {.name = "rotary_embedding",
     .operands = {"input", "cos", "sin"},
     .examples = {{{f32({3, "n", 32}), f32({"n", 16}), f32({"n", 16})}},
                  {{f16({"n", 21}), f16({"n", 9}), f16({"n", 9})}, {{"interleaved", 1}}}}}};

}  // namespace

Value attention(Value queries, Value keys, Value values, std::optional<Value> mask,
                AttentionOptions options) {
  return attention_op.all({std::move(options)}, with_optional({queries, keys, values}, mask))[0];
}

Value rotary_embedding(Value x, Value cos, Value sin, bool interleaved) {
  return rotary_op({interleaved}, x, cos, sin);
}

}  // namespace fusewright
