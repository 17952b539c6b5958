// For each token, with a state S of [key width, value width] for each head:
//
//   S = exp(decay) S              if the rule is gated
//   v = beta (v - k S)            if it is a delta rule
//   S = S + outer(k, v)
//   result = scale q S
#include <fusewright/dsl/control.h>
#include <fusewright/ops/nn.h>

namespace fusewright {

LinearAttention linear_attention(Value queries, Value keys, Value values, Value state,
                                 const LinearAttentionOptions& options) {
  require(queries.rank() == 4 && keys.rank() == 4 && values.rank() == 4 && state.rank() == 4,
          "the operands of linear attention must have rank 4");
  Graph& graph = queries.graph();
  const Dim batch = state.shape()[0];
  const Dim heads = state.shape()[1];
  const Dim depth = state.shape()[2];
  const Dim width = state.shape()[3];
  const Dim tokens = queries.shape()[1];
  const Dim group = queries.shape()[2] / heads;
  const Value scale = options.scale == 0 ? 1 / sqrt(scalar(graph, depth, DType::f32))
                                         : scalar(graph, 1, DType::f32) * options.scale;

  if (tokens == 0) {
    const Value none = broadcast_to(expand_dims(state, 1), {batch, 0, heads, depth, width});
    return {broadcast_to(scalar_like(queries, 0), {batch, 0, heads * group, width}), state, none};
  }
  const auto step = [&](const Dim& token, const Values& last) {
    const auto now = [&](Value x, const Shape& shape) {
      return cast(reshape(slice(x, 1, token, 1), shape), DType::f32);
    };
    const auto per_head = [&](Value x) { return now(x, {batch, x.shape()[2], x.shape()[3], 1}); };
    Value s = options.decay ? last[0] * exp(per_head(*options.decay)) : last[0];
    const Value k = now(keys, {batch, heads, depth, 1});
    Value v = now(values, {batch, heads, 1, width});
    if (options.beta) v = per_head(*options.beta) * (v - sum(s * k, {2}, true));
    s = s + k * v;
    const Value read = sum(now(queries, {batch, heads, group, depth, 1}) * expand_dims(s, 2), {3});
    LoopValues next{{s}, {cast(read * scale, queries.dtype())}};
    if (options.keeps_states) next.collected.push_back(cast(s, state.dtype()));
    return next;
  };
  const LoopValues done = loop(graph, {tokens}, {cast(state, DType::f32)}, step);
  return {reshape(moveaxis(done.collected[0], 0, 1), {batch, tokens, heads * group, width}),
          cast(done.state[0], state.dtype()),
          options.keeps_states ? std::optional(moveaxis(done.collected[1], 0, 1)) : std::nullopt};
}

}  // namespace fusewright
