// Rules for the fused ops that ONNX Runtime's optimizer writes. They are taken apart again, and our
// own fusion puts them together.
#include <algorithm>

#include <fusewright/frontends/onnx/rules.h>
#include <fusewright/frontends/onnx/rules/heads.h>
#include <fusewright/frontends/onnx/rules/quantization.h>
#include <fusewright/ops/nn.h>

namespace fusewright::onnx {
namespace {

/// Which keys a padding mask keeps, in a form that broadcasts to the scores. A vector has the end
/// of each sequence, and then maybe the start of each.
Value kept_keys(Value mask, const Dim& batch, const Dim& keys) {
  if (mask.rank() == 2 || mask.rank() == 3) {
    const Value rows = mask.rank() == 2 ? expand_dims(mask, 1) : mask;
    return expand_dims(greater(rows, scalar_like(rows, 0)), 1);
  }
  require(mask.rank() == 1, "a mask of {} is not supported", mask.type());
  const Value key = cast(arange(mask.graph(), keys), mask.dtype());
  const auto bounds = [&](const Dim& first) {
    return reshape(slice(mask, 0, first, batch), {batch, 1, 1, 1});
  };
  if (mask.shape()[0] == 2 * batch)
    return logical_and(less(key, bounds(0)), greater_equal(key, bounds(batch)));
  for (const int sign : {1, -1}) {
    mask.graph().add_guard(
        {(mask.shape()[0] - batch) * sign,
         fmt::format("a mask of {} must have one length for each sequence", mask.shape())});
  }
  return less(key, bounds(0));
}

/// On [batch, heads, length, width]. The keys and the values include any past.
Value attend(NodeView& n, Value queries, Value keys, Value values, std::optional<Value> mask,
             std::optional<Value> bias) {
  const Shape& shape = queries.shape();
  const double filter = n.number("mask_filter_value", -10000);
  if (mask) {
    // The most negative f32, which optimizers write, would be an infinity in f16.
    const Value hidden =
        scalar_like(queries, queries.dtype() == DType::f16 ? std::max(filter, -65504.0) : filter);
    const Value added =
        where(kept_keys(*mask, shape[0], keys.shape()[2]), scalar_like(queries, 0), hidden);
    bias = bias ? *bias + added : added;
  }
  const Value y = attention(queries, keys, values, bias,
                            {.scale = n.number("scale", 0),
                             .causal = n.flag("unidirectional"),
                             .past = keys.shape()[2] - shape[2]});
  return merge_heads(y);
}

/// For the ops that project their input to queries, keys and values, which lie side by side in
/// `projected`.
Values self_attention(NodeView& n, Value projected, std::optional<Value> mask,
                      std::optional<Value> past, std::optional<Value> bias) {
  require(!n.flag("do_rotary") && !n.flag("past_present_share_buffer"),
          "do_rotary and past_present_share_buffer are not supported");
  n.ignore({"rotary_embedding_dim"});
  const auto heads = n.get<int64_t>("num_heads");
  const Shape sizes =
      n.list("qkv_hidden_sizes", SIZE_MAX).value_or(Shape(3, projected.shape().back() / 3));
  require(sizes.size() == 3, "qkv_hidden_sizes must be three sizes, not {}", sizes);
  Values parts = split(projected, -1, sizes);
  for (Value& part : parts) part = by_heads(part, heads);
  for (const int i : {1, 2}) {
    if (!past) break;
    const Value cached = reshape(slice(*past, 0, i - 1, 1), without(past->shape(), {0}));
    parts[i] = concat({cached, parts[i]}, 2);
  }
  const Value y = attend(n, parts[0], parts[1], parts[2], mask, bias);
  if (!n.wants(1)) return {y};
  return {y, concat({expand_dims(parts[1], 0), expand_dims(parts[2], 0)}, 0)};
}

Values packed_attention_rule(NodeView& n) {
  const Value projected = matmul(n[0], n[1]);
  return self_attention(n, n.has(2) ? projected + n[2] : projected, n.optional(3), n.optional(4),
                        n.optional(5));
}

Values quantized_attention(NodeView& n) {
  const Value sums = integer_matmul(n[0], n.optional(6), n[1], n.optional(7));
  const Value projected =
      cast(sums, DType::f32) * (widen(parameter(n[3], 0)) * widen(parameter(n[4], 0)));
  return self_attention(n, cast(projected + widen(n[2]), n[2].dtype()), n.optional(5),
                        n.optional(8), {});
}

Values multi_head_attention(NodeView& n) {
  require(!n.has(8) && !n.has(9), "a shared buffer for the past is not supported");
  const auto heads = n.get<int64_t>("num_heads");
  // Packed operands are [batch, length, heads, parts, width].
  const auto unpacked = [](Value x, int part) {
    const Shape& shape = x.shape();
    return reshape(slice(x, 3, part, 1), {shape[0], shape[1], shape[2] * shape[4]});
  };
  Values parts = n[0].rank() == 5 ? Values{unpacked(n[0], 0), unpacked(n[0], 1), unpacked(n[0], 2)}
                 : n[1].rank() == 5 ? Values{n[0], unpacked(n[1], 0), unpacked(n[1], 1)}
                                    : Values{n[0], n[1], n[2]};
  Dim offset = 0;
  for (Value& part : parts) {
    if (part.rank() == 4) continue;  // It is a cache, which has its bias and its heads.
    require(part.rank() == 3, "{:?} cannot be {}", part.label(), part.type());
    const Dim width = part.shape().back();
    part = by_heads(n.has(3) ? part + slice(n[3], 0, offset, width) : part, heads);
    offset = offset + width;
  }
  if (n.has(6) || n.has(7)) {
    parts[1] = concat({n[6], parts[1]}, 2);
    parts[2] = concat({n[7], parts[2]}, 2);
  }
  return {attend(n, parts[0], parts[1], parts[2], n.optional(4), n.optional(5)), parts[1],
          parts[2]};
}

/// The operands are the input, the skip and the scale; then a shift, unless it is an RMS norm; and
/// a bias that is added first.
Rule skip_norm(bool is_rms) {
  return [=](NodeView& n) {
    const std::optional<Value> bias = n.optional(is_rms ? 3 : 4);
    const Value x = (bias ? widen(n[0]) + widen(*bias) : widen(n[0])) + widen(n[1]);
    const double epsilon = n.number("epsilon", 1e-12);
    const Value scale = widen(n[2]);
    const Value shift =
        !is_rms && n.has(3) ? widen(n[3]) : broadcast_to(scalar_like(x, 0), scale.shape());
    const Value y =
        is_rms ? rms_norm(x, scale, -1, epsilon) : layer_norm(x, scale, shift, -1, epsilon);
    const Value middle = is_rms ? broadcast_to(scalar_like(x, 0), with(x.shape(), x.rank() - 1, 1))
                                : mean(x, {-1}, true);
    const Value inverse_deviation =
        1 / sqrt(mean((x - middle) * (x - middle), {-1}, true) + epsilon);
    return Values{cast(y, n[0].dtype()), middle, inverse_deviation, cast(x, n[0].dtype())};
  };
}

Values simplified_layer_norm(NodeView& n) {
  n.ignore({"stash_type"});
  return {rms_norm(cast(n[0], n[1].dtype()), n[1], n.axis(-1), n.number("epsilon", 1e-5))};
}

/// `weights(i)` gives the table or the vector that is operand i.
Values embed_and_normalize(NodeView& n, const std::function<Value(size_t)>& weights,
                           std::optional<Value> positions) {
  n.ignore({"mask_index_type"});
  const Value ids = n[0];
  require(ids.rank() == 2, "the ids are {} but must be [batch, length]", ids.shape());
  const auto rows = [&](size_t table, Value at) {
    return widen(gather(weights(table), at, 0, n.bad_ids()));
  };
  Value x = rows(2, ids) +
            (positions ? rows(3, *positions) : widen(slice(weights(3), 0, 0, ids.shape()[1])));
  if (n.has(1)) x = x + rows(4, n[1]);
  const Value y =
      layer_norm(x, widen(weights(5)), widen(weights(6)), -1, n.number("epsilon", 1e-12));
  const Value lengths = n.has(7) ? sum(cast(equal(n[7], scalar_like(n[7], 1)), DType::i32), {1})
                                 : broadcast_to(scalar(n.graph(), 0, DType::i32), {ids.shape()[0]});
  const DType dtype = weights(2).dtype();
  return {cast(y, dtype), lengths, cast(x, dtype)};
}

Values quantized_embedding(NodeView& n) {
  // The five scales follow the mask, and the five zero points follow them.
  return embed_and_normalize(n, [&](size_t i) { return dequantize(n[i], n[i + 6], n[i + 11]); },
                             {});
}

/// `function` of the first operand plus the second, if there is one.
Rule biased(Value (*function)(Value)) {
  return [=](NodeView& n) {
    return Values{cast(function(n.has(1) ? widen(n[0]) + widen(n[1]) : widen(n[0])), n[0].dtype())};
  };
}

Value split_gelu(Value x) {
  require(x.rank() > 0, "a scalar cannot be split");
  const Dim half = x.shape().back() / 2;
  const Values parts = split(x, -1, {half, half});
  return parts[0] * gelu(parts[1]);
}

Values fused_matmul(NodeView& n) {
  const auto arranged = [&](Value x, const char* moves_batch, const char* transposes) {
    if (n.flag(moves_batch)) x = moveaxis(x, 0, -2);
    return n.flag(transposes) && x.rank() > 1 ? moveaxis(x, -1, -2) : x;
  };
  const Value y =
      matmul(arranged(n[0], "transBatchA", "transA"), arranged(n[1], "transBatchB", "transB"));
  const double alpha = n.number("alpha", 1);
  return {alpha == 1 ? y : y * alpha};
}

/// The ONNX op that the attribute `activation` names, with its first attributes in order.
Value activated(NodeView& n, Value x, const std::vector<double>& given) {
  const std::string name = n.find<std::string>("activation").value_or("");
  if (name.empty()) return x;
  if (name == "Clip" && given.size() == 2)
    return minimum(maximum(x, scalar_like(x, given[0])), scalar_like(x, given[1]));
  const std::vector<const OpDef*> ops = registered_ops();
  const auto op = std::ranges::find(ops, name, &OpDef::onnx);
  require(op != ops.end(), "activation {:?} is not supported", name);
  Attrs attrs;
  const auto attributes = (*op)->attributes();
  for (size_t i = 0; i < std::min(given.size(), attributes.size()); ++i)
    attrs[attributes[i].name] = given[i];
  return x.graph().apply(**op, {x}, attrs)[0];
}

Values fused_conv(NodeView& n) {
  const auto given = n.find<std::vector<double>>("activation_params");
  n.ignore({"activation"});
  const Value y = call("conv", with_optional({n[0], n[1]}, n.optional(2)), n.attrs());
  return {activated(n, n.has(3) ? y + n[3] : y, given.value_or(std::vector<double>{}))};
}

Values fused_gemm(NodeView& n) {
  std::vector<double> given;
  if (const std::optional<double> alpha = n.find<double>("activation_alpha")) {
    given.push_back(*alpha);
    if (const std::optional<double> beta = n.find<double>("activation_beta"))
      given.push_back(*beta);
  }
  n.ignore({"activation"});
  return {activated(n, call("gemm", n.operands(), n.attrs()), given)};
}

}  // namespace

Rules microsoft_transformer_rules() {
  return {
      {"com.microsoft::Attention", packed_attention_rule},
      {"com.microsoft::BiasAdd", [](NodeView& n) { return Values{n[0] + n[1] + n[2]}; }},
      {"com.microsoft::BiasGelu", biased(gelu)},
      {"com.microsoft::BiasSplitGelu", biased(split_gelu)},
      {"com.microsoft::EmbedLayerNormalization",
       [](NodeView& n) {
         return embed_and_normalize(n, [&](size_t i) { return n[i]; }, n.optional(8));
       }},
      {"com.microsoft::FastGelu", biased(gelu_tanh)},
      {"com.microsoft::FusedConv", fused_conv},
      {"com.microsoft::FusedGemm", fused_gemm},
      {"com.microsoft::FusedMatMul", fused_matmul},
      {"com.microsoft::Gelu", biased(gelu)},
      {"com.microsoft::MultiHeadAttention", multi_head_attention},
      {"com.microsoft::QAttention", quantized_attention},
      {"com.microsoft::QEmbedLayerNormalization", quantized_embedding},
      {"com.microsoft::QuickGelu",
       [](NodeView& n) {
         return Values{call("swish", {n[0]}, {{"alpha", n.number("alpha", 1.702)}})};
       }},
      {"com.microsoft::SkipLayerNormalization", skip_norm(false)},
      {"com.microsoft::SkipSimplifiedLayerNormalization", skip_norm(true)},
      // ONNX Runtime put this one in ONNX's own domain.
      {"SimplifiedLayerNormalization", simplified_layer_norm},
  };
}

}  // namespace fusewright::onnx
