// The architectures that the GPU bundle times, in f16 and with made-up weights.
#pragma once

#include "gpu/template_cases.h"

namespace fusewright::test {

inline Value linear(Value x, const Dim& outputs) {
  Graph& g = x.graph();
  return matmul(x, weights(g, x.dtype(), {x.shape().back(), outputs}, 0.04)) +
         weights(g, x.dtype(), {outputs});
}

inline Value normalized(Value x) {
  const Shape row{x.shape().back()};
  return layer_norm(x, weights(x.graph(), x.dtype(), row, 1), weights(x.graph(), x.dtype(), row));
}

inline Value self_attention(Value x, int heads, std::optional<Value> mask, bool causal) {
  const Shape& shape = x.shape();
  std::vector<Value> parts;
  for (int i = 0; i < 3; ++i) {
    const Value split = reshape(linear(x, shape[2]), {shape[0], shape[1], heads, shape[2] / heads});
    parts.push_back(transpose(split, {0, 2, 1, 3}));
  }
  const Value attended = attention(parts[0], parts[1], parts[2], mask, {.causal = causal});
  return linear(reshape(transpose(attended, {0, 2, 1, 3}), shape), shape[2]);
}

inline Graph minilm(int batch, int length) {
  Graph g;
  const Value ids = input(g, DType::i64, {batch, length});
  const Value mask = input(g, DType::boolean, {batch, 1, 1, length});
  Value x = normalized(gather(weights(g, DType::f16, {30522, 384}), ids) +
                       weights(g, DType::f16, {length, 384}));
  for (int layer = 0; layer < 6; ++layer) {
    x = normalized(x + self_attention(x, 12, mask, false));
    x = normalized(x + linear(gelu(linear(x, 1536)), 384));
  }
  g.output("y", x);
  return g;
}

inline Graph distilgpt2(int batch, int length) {
  Graph g;
  const Value table = weights(g, DType::f16, {50257, 768}, 0.04);
  Value x =
      gather(table, input(g, DType::i64, {batch, length})) + weights(g, DType::f16, {length, 768});
  for (int layer = 0; layer < 6; ++layer) {
    x = x + self_attention(normalized(x), 12, {}, true);
    x = x + linear(gelu_tanh(linear(normalized(x), 3072)), 768);
  }
  g.output("y", matmul(normalized(x), transpose(table)));
  return g;
}

inline Graph resnet18(int batch, int side) {
  Graph g;
  const auto convolve = [&](Value x, int filters, int size, int stride) {
    const Value taps = weights(g, DType::f16, {filters, x.shape()[1], size, size}, 0.04);
    const Window window{.strides = {stride, stride}, .pads = Shape(4, size / 2)};
    return conv(x, taps, weights(g, DType::f16, {filters}), window);
  };
  Value x = relu(convolve(input(g, DType::f16, {batch, 3, side, side}), 64, 7, 2));
  x = max_pool(x, {3, 3}, {.strides = {2, 2}, .pads = Shape(4, 1)});
  for (const int filters : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const int stride = x.shape()[1] == filters ? 1 : 2;
    const Value y = convolve(relu(convolve(x, filters, 3, stride)), filters, 3, 1);
    x = relu(y + (stride == 1 ? x : convolve(x, filters, 1, stride)));
  }
  g.output("y", linear(mean(x, {2, 3}), 1000));
  return g;
}

}  // namespace fusewright::test
