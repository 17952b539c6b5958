// Small graphs that between them reach every device template, and every way for an operand to get
// to one. The tests run them on the emulator, and the GPU bundle on hardware.
#pragma once

#include <functional>
#include <limits>
#include <string>
#include <vector>

#include <fusewright/generators/compile.h>
#include <fusewright/ops/nn.h>

namespace fusewright::test {

struct TemplateCase {
  std::string name;
  std::string routine;  ///< The start of the name of the template that it must reach.
  std::function<Value(Graph&)> build;
  Config knobs;
  Precision precision = Precision::f32;

  [[nodiscard]] Graph graph() const {
    Graph g;
    g.output("y", build(g));
    return g;
  }
};

inline Value input(Graph& g, DType dtype, const Shape& shape) {
  return g.input(fmt::format("x{}", g.inputs().size()), {dtype, shape});
}

/// Values in [-scale, scale].
inline Value weights(Graph& g, DType dtype, const Shape& shape, double scale = 0.25) {
  Array values({dtype, shape});
  uint32_t random = g.nodes().size();
  for (int64_t i = 0; i < values.size(); ++i) {
    random = random * 747796405U + 2891336453U;
    values.set_number(i, scale * (static_cast<double>(random >> 8) / (1 << 23) - 1));
  }
  return g.constant(values);
}

inline Config tile(int block_m, int block_n, int wgmma = 1, int split_k = 1) {
  return {{"wgmma", wgmma}, {"block_m", block_m}, {"block_n", block_n}, {"split_k", split_k}};
}

inline std::vector<TemplateCase> gemm_cases() {
  using enum DType;
  const auto product = [](DType dtype, int m, int n, int k, bool turn_a = false,
                          bool turn_b = false) {
    return [=](Graph& g) {
      const Value a = turn_a ? transpose(input(g, dtype, {k, m})) : input(g, dtype, {m, k});
      return matmul(a, turn_b ? transpose(input(g, dtype, {n, k})) : input(g, dtype, {k, n}));
    };
  };
  const auto layer = [](DType dtype, int m, int n, int k) {
    return [=](Graph& g) {
      const Value y =
          matmul(input(g, dtype, {m, k}), weights(g, dtype, {k, n})) + weights(g, dtype, {n});
      return gelu(y) + input(g, dtype, {m, n});
    };
  };
  const auto gated = [](Graph& g) {
    const Value x = input(g, f16, {2, 40, 72});
    return sigmoid(matmul(x, weights(g, f16, {72, 96}))) * matmul(x, weights(g, f16, {72, 96}));
  };
  const auto prologues = [](Graph& g) {
    const Value a = input(g, bf16, {3, 70, 40});
    return matmul(relu(a) * input(g, bf16, {3, 70, 1}), -input(g, bf16, {3, 40, 50}));
  };
  const auto gathered = [](Graph& g) {
    const Value table = input(g, f16, {50, 64});
    return matmul(gather(table, input(g, i64, {70})), weights(g, f16, {64, 40}));
  };
  const auto masked = [](Graph& g) {
    const Value a = input(g, f16, {300, 72});
    const Value b = input(g, f16, {72, 136});
    return masked_matmul(a, b, input(g, i32, {10}), 2, 4) + 1;
  };
  const auto convolution = [](DType dtype, int channels, int stride) {
    return [=](Graph& g) {
      const Value image = moveaxis(input(g, dtype, {2, 11, 9, channels}), 3, 1);
      const Window window{.strides = {stride, stride}, .pads = {1, 1, 1, 1}};
      return mean(relu(conv(image, weights(g, dtype, {40, channels, 3, 3}), {}, window)), {2, 3});
    };
  };
  const auto channels_first = [](Graph& g) {
    return conv(input(g, f32, {2, 3, 16, 16}), weights(g, f32, {24, 3, 5, 5}), {},
                {.pads = {2, 2, 2, 2}});
  };
  return {{"gemm_f16", "fw_gemm", product(f16, 400, 264, 328), tile(128, 256)},
          {"gemm_transposed", "fw_gemm", product(bf16, 136, 72, 200, true, true), tile(128, 64)},
          {"gemm_ragged", "fw_gemm", product(f16, 67, 45, 131), tile(64, 32)},
          {"gemm_f32", "fw_gemm", product(f32, 132, 136, 100), tile(128, 128)},
          {"gemm_f32_transposed", "fw_gemm", product(f32, 68, 35, 36, true, true), tile(64, 64)},
          {"gemm_tf32", "fw_gemm", product(f32, 70, 68, 100), tile(64, 64), Precision::tf32},
          {"gemm_split_k", "fw_gemm_reduce", layer(f16, 70, 72, 520), tile(64, 64, 1, 4)},
          {"gemm_skinny", "fw_gemm_multistage", layer(f32, 3, 100, 600), tile(16, 32, 0)},
          {"gemm_siblings", "fw_gemm", gated, tile(64, 64)},
          {"gemm_prologues", "fw_gemm", prologues, tile(64, 64)},
          {"gemm_gathered", "fw_gemm", gathered, tile(64, 32)},
          {"gemm_masked_rows", "fw_gemm", masked, tile(128, 128)},
          {"conv_f16", "fw_gemm", convolution(f16, 24, 1), tile(128, 64)},
          {"conv_f32_strided", "fw_gemm", convolution(f32, 12, 2), tile(64, 64)},
          {"conv_channels_first", "fw_gemm", channels_first}};
}

/// Integers from all over the range of a byte.
inline Value levels(Graph& g, DType dtype, const Shape& shape) {
  Array values({dtype, shape});
  uint32_t random = g.nodes().size();
  for (int64_t i = 0; i < values.size(); ++i) {
    random = random * 747796405U + 2891336453U;
    values.set_integer(i, random >> 24);
  }
  return g.constant(values);
}

inline std::vector<TemplateCase> quantized_cases() {
  using enum DType;
  const auto integers = [](int m, int n, int k, bool is_constant) {
    return [=](Graph& g) {
      const Value a = cast(input(g, u8, {m, k}), i32) - cast(levels(g, u8, {}), i32);
      return matmul(a, cast(is_constant ? levels(g, i8, {k, n}) : input(g, i8, {k, n}), i32));
    };
  };
  const auto convolution = [](Graph& g) {
    const Value image = moveaxis(input(g, i8, {2, 9, 7, 32}), 3, 1);
    const Value x = dequantize(image, weights(g, f32, {}), levels(g, i8, {}));
    const Value w =
        call("dequantize", {levels(g, i8, {40, 32, 3, 3}), weights(g, f32, {40})}, {{"axis", 0}});
    return mean(relu(conv(x, w, {}, {.pads = {1, 1, 1, 1}})), {2, 3});
  };
  const auto four_bits = [](DType dtype, int m) {
    return [=](Graph& g) {
      const Value w =
          dequantize(unpack_bits(levels(g, u8, {72, 96})), weights(g, dtype, {72, 6}, 0.02),
                     unpack_bits(levels(g, u8, {72, 3})), 1, 32);
      return matmul(input(g, dtype, {m, 192}), transpose(w));
    };
  };
  const auto fp8 = [](Graph& g) {
    const Value bits = bitwise_and(levels(g, u8, {96, 40}), scalar(g, 0xbf, u8));
    return matmul(input(g, f32, {20, 96}), decode_fp8(bits) * weights(g, f32, {40}));
  };
  const auto rounded = [](Graph& g) {
    return matmul(input(g, f32, {70, 100}), weights(g, f32, {100, 68}));
  };
  return {{"gemm_i8", "fw_gemm_multistage", integers(150, 136, 336, true), tile(128, 128)},
          {"gemm_i8_ragged", "fw_gemm_multistage", integers(37, 45, 131, false), tile(64, 32)},
          {"gemm_i8_split_k", "fw_gemm_reduce", integers(3, 72, 2080, true), tile(16, 32, 0, 2)},
          {"conv_i8", "fw_gemm_multistage", convolution, tile(64, 64)},
          {"gemm_int4", "fw_gemm", four_bits(f16, 70), tile(64, 64)},
          {"gemm_int4_as_bf16", "fw_gemm", four_bits(f32, 2), tile(16, 32, 0), Precision::int8},
          {"gemm_fp8", "fw_gemm", fp8, tile(32, 32, 0)},
          {"gemm_f32_as_bf16", "fw_gemm", rounded, tile(64, 64), Precision::bf16}};
}

inline std::vector<TemplateCase> attention_cases() {
  using enum DType;
  constexpr double never = -std::numeric_limits<double>::infinity();
  const auto heads = [](DType dtype, int queries, int keys, int width,
                        const AttentionOptions& options,
                        const std::optional<TensorType>& mask = {}) {
    return [=](Graph& g) {
      const Value q = input(g, dtype, {1, 2, queries, width});
      const Value k = input(g, dtype, {1, 1, keys, width});
      const Value v = input(g, dtype, {1, 1, keys, width});
      return attention(q, k, v,
                       mask ? std::optional(input(g, mask->dtype, mask->shape)) : std::nullopt,
                       options);
    };
  };
  // As an exporter writes it, with the heads split from one projection.
  const auto sliding_window = [=](Graph& g) {
    const auto split = [&] {
      return transpose(reshape(input(g, f16, {1, 300, 64}), {1, 300, 2, 32}), {0, 2, 1, 3});
    };
    const Value q = split();
    const Value k = split();
    const Value distance = expand_dims(arange(g, 300), 1) - arange(g, 300);
    const Value is_near =
        logical_and(greater_equal(distance, scalar(g, 0)), less(distance, scalar(g, 40)));
    const Value scores = matmul(q, transpose(k, {0, 1, 3, 2})) / 5;
    return matmul(softmax(where(is_near, scores, scalar_like(scores, never))), split());
  };
  const auto stored_mask = [=](Graph& g) {
    Array allowed({boolean, {40, 1100}});
    for (int64_t i = 0; i < allowed.size(); ++i)
      allowed.set_integer(i, i % 1100 < 140 + i / 1100 ? 1 : 0);
    const Value q = input(g, f16, {1, 1, 40, 16});
    const Value k = input(g, f16, {1, 1, 1100, 16});
    return attention(q, k, k, g.constant(allowed));
  };
  const Config two_warpgroups{{"block_queries", 128}};
  return {
      {"flash_causal", "fw_flash", heads(f16, 300, 330, 64, {.causal = true, .past = 30}),
       two_warpgroups},
      {"flash_bias", "fw_flash", heads(bf16, 70, 200, 128, {.softcap = 2}, {{bf16, {70, 200}}})},
      {"flash_f32", "fw_flash_multistage", heads(f32, 33, 90, 24, {}, {{boolean, {33, 90}}})},
      {"flash_odd_head", "fw_flash_multistage", heads(f16, 20, 70, 21, {.scale = 0.3})},
      {"flash_sliding_window",
       "fw_flash",
       sliding_window,
       {{"block_queries", 192}, {"block_keys", 64}}},
      {"flash_one_query", "fw_flash_merge", heads(f16, 1, 1300, 64, {}, {{boolean, {1, 1300}}})},
      {"flash_block_mask", "fw_flash_block_mask", stored_mask}};
}

inline std::vector<TemplateCase> other_cases() {
  using enum DType;
  const auto depthwise = [](Graph& g) {
    const Value image = moveaxis(input(g, f16, {2, 9, 10, 24}), 3, 1);
    const Value y = conv(image, weights(g, f16, {24, 1, 3, 3}), {}, {.pads = {1, 1, 1, 1}}, 24);
    return mean(max_pool(relu(y), {3, 3}, {.strides = {2, 2}}), {2, 3});
  };
  const auto variance = [](Graph& g) {
    const Value x = input(g, f32, {90, 500});
    return sum_squares(x - mean(x, {0, 1}, true));
  };
  const auto running = [](Graph& g) {
    return call("cumsum", {input(g, i32, {2, 9004})},
                {{"axis", 1}, {"exclusive", 1}, {"reverse", 1}});
  };
  const auto scattered = [](const char* reduction) {
    return [=](Graph& g) {
      const Value data = input(g, f32, {300, 8});
      const Value ids = input(g, i64, {2500, 1});
      return scatter_nd(data, ids, input(g, f32, {2500, 8}), reduction);
    };
  };
  return {{"depthwise", "fw_window", depthwise},
          {"reduce_all", "fw_reduce_parts", variance},
          {"scan", "fw_scan_partials", running},
          {"scatter_add", "fw_scatter", scattered("add")},
          {"scatter_overwrite", "fw_scatter", scattered("none")}};
}

inline std::vector<TemplateCase> template_cases() {
  return joined(joined(joined(gemm_cases(), quantized_cases()), attention_cases()), other_cases());
}

}  // namespace fusewright::test
