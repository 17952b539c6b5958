// Contractions whose operands are stored in 4, 8 or 16 bits.
#include <cmath>

#include <fusewright/dsl/op.h>
#include <fusewright/dsl/reference/reference.h>

#include "gpu/template_cases.h"
#include "support.h"

namespace fusewright::test {
namespace {

constexpr int depth = 160;
constexpr int columns = 208;

/// x times weights in a user's own format, which `decode` reads at [n, k].
struct OwnFormat {
  std::function<Expr(const std::vector<Tensor>& parts, const Expr& n, const Expr& k)> decode;

  [[nodiscard]] Tensor algorithm(const Tensor& x, const std::vector<Tensor>& parts) const {
    return sum("y", {x.extent(0), columns, depth}, {2},
               [&](const Index& i) { return x({i[0], i[2]}) * decode(parts, i[1], i[2]); });
  }
};

Expr nibble(const Tensor& bytes, const Expr& n, const Expr& k) {
  return bytes({n, k / 2}) >> cast(DType::u8, k % 2 * 4) & 15;
}

const Op<OwnFormat> with_minimum{{.name = "test_scale_and_minimum"},
                                 {[](const std::vector<Tensor>& w, const Expr& n, const Expr& k) {
                                   return cast(DType::f32, nibble(w[0], n, k)) *
                                              widen(w[1]({n, k / 32})) +
                                          widen(w[2]({n, k / 32}));
                                 }}};

const Op<OwnFormat> with_codebook{
    {.name = "test_codebook"}, {[](const std::vector<Tensor>& w, const Expr& n, const Expr& k) {
      return w[2]({cast(DType::i32, nibble(w[0], n, k))}) * w[1]({n, k / 16});
    }}};

/// The low halves of a block's bytes are its first 16 weights, as in GGUF.
const Op<OwnFormat> in_halves{
    {.name = "test_halves"}, {[](const std::vector<Tensor>& w, const Expr& n, const Expr& k) {
      const Expr byte = w[0]({n, k / 32 * 16 + k % 16});
      const Expr level = Halide::select(k % 32 < 16, byte & 15, byte >> 4);
      return (cast(DType::f32, level) - 8) * w[1]({n, k / 32});
    }}};

struct Format {
  std::string name;
  std::function<Value(Graph&, Value)> multiply;
  bool is_affine = true;
};

std::vector<Format> formats() {
  using enum DType;
  const auto bytes = [](Graph& g) { return levels(g, u8, {columns, depth / 2}); };
  const auto scales = [](Graph& g, DType dtype, int block = 32) {
    return weights(g, dtype, {columns, depth / block}, 0.05);
  };
  return {
      {"f16", [](Graph& g, Value x) { return matmul(x, widen(weights(g, f16, {depth, columns}))); },
       false},
      {"bf16",
       [](Graph& g, Value x) {
         return matmul(x, transpose(widen(weights(g, bf16, {columns, depth}))));
       },
       false},
      {"fp8",
       [](Graph& g, Value x) {
         const Value bits = bitwise_and(levels(g, u8, {depth, columns}), scalar(g, 0xbf, u8));
         return matmul(x, decode_fp8(bits, "e5m2") * weights(g, f32, {columns}));
       },
       false},
      {"int8 by channel",
       [](Graph& g, Value x) {
         return matmul(x, dequantize(levels(g, i8, {depth, columns}), weights(g, f32, {columns}),
                                     levels(g, i8, {columns})));
       }},
      {"int4 along the columns",
       [](Graph& g, Value x) {
         const Value w = unpack_bits(levels(g, u8, {depth, columns / 2}), 4, "signed");
         return matmul(x, call("dequantize", {w, weights(g, f32, {3, columns})},
                               {{"axis", 0}, {"block_size", 64}}));
       }},
      {"a scale and a minimum",
       [=](Graph& g, Value x) {
         return with_minimum(x, bytes(g), scales(g, f16), scales(g, f16));
       }},
      {"a codebook",
       [=](Graph& g, Value x) {
         return with_codebook(x, bytes(g), scales(g, f32, 16), weights(g, f32, {16}));
       },
       false},
      {"halves of a block",
       [=](Graph& g, Value x) { return in_halves(x, bytes(g), scales(g, f32)); }}};
}

Graph graph_of(const Format& format) {
  Graph g;
  g.output("y", format.multiply(g, g.input("x", f32({"m", depth}))));
  return g;
}

double constant_bytes(const Graph& graph) {
  double bytes = 0;
  for (const Node& node : graph.nodes())
    bytes += node.constant ? static_cast<double>(node.constant->bytes()) : 0;
  return bytes;
}

double weights_ratio(const Graph& graph, const CompileOptions& options = {}) {
  return static_cast<double>(memory_needs(graph, options).weights_bytes) / constant_bytes(graph);
}

/// A language model's first and last layers.
Graph tied(const std::function<Value(Graph&)>& make_table) {
  Graph g;
  const Value table = make_table(g);
  g.output("y", matmul(tanh(gather(table, g.input("ids", i64({"m"})))), transpose(table)));
  return g;
}

TEST_SUITE("schedules") {
  TEST_CASE("narrow weights stay narrow, and are decoded in the kernel") {
    for (const Format& format : formats()) {
      INFO(format.name);
      const Graph g = graph_of(format);
      CHECK(explain(g).kernels == 1);
      CHECK(explain(g).groups.at(0).instruction.empty());
      CHECK(weights_ratio(g, {.isas = {all_isas.begin(), all_isas.end()}}) < 1.06);
      CHECK(weights_ratio(g, {.gpu = parse_gpu("cuda:sm_80")}) < 1.06);
      check_against_reference(g, {{{"m", 1}}, {{"m", 3}}, {{"m", 9}}});
    }
    check_against_reference(graph_of(formats()[4]), {{{"m", 1}}, {{"m", 4}}, {{"m", 7}}},
                            every_isa());
  }

  TEST_CASE("with int8 precision, affine weights meet quantized activations") {
    const CompileOptions options{.precision = Precision::int8};
    for (const Format& format : formats()) {
      INFO(format.name);
      const Graph g = graph_of(format);
      CHECK(explain(g, options).groups.at(0).instruction.empty() != format.is_affine);
      CHECK(weights_ratio(g, options) < 1.06);
      if (!format.is_affine) continue;
      const Feed feed{{"x", random_array(f32({67, depth}))}};
      const double error =
          deviation(run(g, feed, options)[0], evaluate_reference(g, feed)[0]).relative;
      CHECK((error > 1e-4 && error < 6e-3));
    }
  }

  TEST_CASE("integer products are exact at any shape") {
    Graph g;
    const Value a = cast(g.input("a", i8({2, "m", "k"})), DType::i32) -
                    cast(g.input("za", i8({"m", 1})), DType::i32);
    const Value b = cast(g.input("b", u8({2, "k", "n"})), DType::i32) -
                    cast(g.input("zb", u8({"n"})), DType::i32);
    g.output("y", matmul(a, b));
    CHECK(std::ranges::any_of(explain(g).groups,
                              [](const auto& group) { return !group.instruction.empty(); }));
    check_against_reference(g,
                            {{{"m", 1}, {"n", 1}, {"k", 1}},
                             {{"m", 3}, {"n", 5}, {"k", 0}},
                             {{"m", 0}, {"n", 5}, {"k", 3}},
                             {{"m", 131}, {"n", 67}, {"k", 1027}},
                             {{"m", 2}, {"n", 700}, {"k", 66}}},
                            every_isa());
  }

  TEST_CASE("an f16 product that stays in f32 still overflows") {
    const auto halved = [](const std::vector<Value>& x) {
      return matmul(x[0], x[0].graph().constant(Array(f16({2, 1}), {200, 200}))) * 0.5;
    };
    check_values(compute_with(halved, {Array(f16({2, 2}), {200, 200, 100, 100})}),
                 {std::numeric_limits<double>::infinity(), 20000});
  }

  TEST_CASE("bf16 precision rounds the operands, and nothing else") {
    Graph g;
    const Value x = g.input("x", f32({"m", 37}));
    g.output("y", matmul(x, weights(g, DType::f32, {37, 70})));
    g.output("z", matmul(transpose(x), x));
    Graph rounded;
    const auto narrow = [](Value v) { return widen(cast(v, DType::bf16)); };
    const Value own = narrow(rounded.input("x", f32({"m", 37})));
    rounded.output("y", matmul(own, narrow(rounded.constant(g.nodes()[1].constant.value()))));
    rounded.output("z", matmul(transpose(own), own));
    for (const int rows : {1, 71}) {
      const Feed feed{{"x", random_array(f32({rows, 37}))}};
      const std::vector<Array> got = run(g, feed, {.precision = Precision::bf16});
      const Reference reference(rounded, feed);
      for (const size_t i : {0, 1}) CHECK(reference.departure(i, got[i]).value_or("") == "");
    }
  }

  TEST_CASE("a tied embedding is stored once") {
    const Graph plain = tied([](Graph& g) { return weights(g, DType::f32, {1001, 64}); });
    const Graph half = tied([](Graph& g) { return weights(g, DType::f16, {1001, 64}); });
    const Graph four_bits = tied([](Graph& g) {
      const Value w = unpack_bits(levels(g, DType::u8, {1001, 32}), 4, "excess");
      return call("dequantize", {w, weights(g, DType::f32, {1001, 2}, 0.1)}, {{"block_size", 32}});
    });
    const CompileOptions emulated{.gpu = parse_gpu("gpu-emulator")};
    for (const Graph* g : {&plain, &half, &four_bits}) {
      for (const CompileOptions& options :
           {{}, CompileOptions{.precision = Precision::int8}, emulated})
        CHECK(weights_ratio(*g, options) < 1.05);
      check_against_reference(*g, {{{"m", 1}}, {{"m", 6}}});
    }
    check_against_reference(four_bits, {{{"m", 6}}}, {{.precision = Precision::int8}, emulated});
    CHECK(weights_ratio(plain, {.weights = WeightFormat::int4}) < 1.05 * 4.5 / 32);
    CHECK(weights_ratio(plain, {.precision = Precision::int8, .weights = WeightFormat::int8}) <
          1.05 * 8.5 / 32);
  }

  TEST_CASE("each format of weights costs its bits, and the error of those") {
    Graph g;
    const Value image =
        conv(g.input("x", f32({1, 64, 5, 5})), weights(g, DType::f32, {64, 64, 3, 3}));
    g.output("y", matmul(reshape(image, {1, 576}), weights(g, DType::f32, {576, 96})));
    const Feed feed{{"x", random_array(f32({1, 64, 5, 5}))}};
    const Array exact = evaluate_reference(g, feed)[0];
    using enum WeightFormat;
    for (const auto& [format, bits, least, most] : {std::tuple(f16, 16.0, 1e-4, 6e-4),
                                                    {bf16, 16.0, 1e-3, 5e-3},
                                                    {int8, 8.5, 2e-3, 1e-2},
                                                    {int4, 4.5, 4e-2, 0.13}}) {
      const CompileOptions options{.weights = format};
      CHECK(weights_ratio(g, options) < 1.04 * bits / 32);
      const double error = deviation(run(g, feed, options)[0], exact).relative;
      CHECK_MESSAGE((error > least && error < most), error);
    }
  }

  TEST_CASE("a matrix that a format cannot hold is kept") {
    for (const auto& [format, extreme] :
         {std::pair(WeightFormat::f16, 1e5), {WeightFormat::int4, -INFINITY}}) {
      Graph g;
      Array table = random_array(f32({64, 64}));
      table.set_number(70, extreme);
      g.output("y", gather(g.constant(table), g.input("ids", i64({1}))));
      const Feed feed{{"ids", Array(i64({1}), {1})}};
      check_values(run(g, feed, {.weights = format})[0], evaluate_reference(g, feed)[0].numbers());
    }
  }

  TEST_CASE("an f16 product is rounded before a comparison, and at an explicit cast") {
    Graph g;
    const Value x = g.input("x", f16({1, 2}));
    const Value sum = matmul(x, g.constant(Array(f16({2, 1}), {1, 1})));
    const Value first = slice(x, 1, 0, 1);
    g.output("equal", equal(sum, first));
    g.output("cast", widen(sum));
    g.output("smooth", sum - first);
    const std::vector<Array> got = run(g, {{"x", Array(f16({1, 2}), {2048, 0.5})}});
    check_values(got[0], {1});
    check_values(got[1], {2048});
    check_values(got[2], {0.5});
  }
}

}  // namespace
}  // namespace fusewright::test
