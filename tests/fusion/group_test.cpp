// What fuses, and for each a twin that must not.
#include "check.h"

namespace fusewright::test {
namespace {

/// One lookup for each width, with its ids a row of one matrix.
std::vector<Value> lookups(Graph& g, const std::vector<int>& widths) {
  const Value ids = g.input("ids", i64({widths.size(), "batch"}));
  std::vector<Value> rows;
  for (const int width : widths) {
    const Value row = scalar(g, rows.size());
    rows.push_back(gather(weights(g, {5 + rows.size(), width}), gather(ids, row)));
  }
  return rows;
}

Value heads(Value x) { return transpose(reshape(x, {2, "n", 3, -1}), {0, 2, 1, 3}); }

TEST_SUITE("fusion") {
  TEST_CASE("add, multiply and relu with distinct second operands are one kernel") {
    Graph g;
    const Value x = g.input("x", f32({"n", 5}));
    const Value shifted = x + g.input("b", f32({5}));
    g.output("y", relu(shifted * g.input("c", f32({"n", 1}))));
    check_fusion(g, 1);
    g.output("diamond", shifted - shifted * x);
    check_fusion(g, 1);
  }

  TEST_CASE("a product takes its bias and activation, but no second product") {
    Graph g;
    const Value hidden =
        gelu(matmul(g.input("x", f32({"n", 7})), weights(g, {7, 20})) + weights(g, {20}));
    g.output("hidden", hidden);
    check_fusion(g, 1);
    g.output("y", matmul(hidden, weights(g, {20, 3})));
    check_fusion(g, 2, "each need a loop nest of their own");
  }

  TEST_CASE("an epilogue reaches through a reshape, but not through a transpose") {
    for (const bool reshaped : {true, false}) {
      Graph g;
      const Value y = matmul(g.input("x", f32({6, 7})), weights(g, {7, 20}));
      g.output("y", tanh((reshaped ? reshape(y, {2, 3, 20}) : transpose(y, {1, 0})) * 2));
      reshaped ? check_fusion(g, 1) : check_fusion(g, 2, "does not read it one to one");
    }
  }

  TEST_CASE("a product takes a cheap prologue, but not one that it would repeat at great cost") {
    for (const bool cheap : {true, false}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 32}));
      g.output("y", matmul(cheap ? x * 2 : tanh(x), weights(g, {32, 512})));
      cheap ? check_fusion(g, 1) : check_fusion(g, 2, "would be computed 8 times");
    }
  }

  TEST_CASE("products of one operand share a kernel and an epilogue, if they have one shape") {
    Graph g;
    const Value x = g.input("x", f32({"n", 7}));
    g.output("gated",
             sigmoid(matmul(x, weights(g, {7, 70}))) * matmul(x, g.input("w", f32({7, 70}))));
    g.output("third", matmul(x, weights(g, {7, 70})) + weights(g, {70}));
    check_fusion(g, 1, "sibling-contractions");
    g.output("narrow", matmul(x, weights(g, {7, 3})));
    check_fusion(g, 2);
  }

  TEST_CASE("a convolution takes its batch norm, a residual and an activation") {
    Graph g;
    const Value x = g.input("x", f32({"n", 4, 6, 5}));
    const Value y = conv(x, weights(g, {4, 4, 3, 3}), weights(g, {4}), {.pads = {1, 1, 1, 1}});
    const Value normal =
        batch_norm(y, weights(g, {4}), weights(g, {4}), weights(g, {4}), weights(g, {4}) + 2);
    g.output("y", relu(normal + x));
    check_fusion(g, 1, "convolution");
    g.output("raw", y);
    check_fusion(g, 1, "these are a foldable batch norm, but");
  }

  TEST_CASE("lookups, their sum and a norm are one kernel") {
    Graph g;
    const Value words = gather(weights(g, {9, 40}), g.input("ids", i64({"batch", "n"})));
    const Value positions = gather(weights(g, {20, 40}), g.input("places", i64({"n"})));
    g.output("y", layer_norm(words + positions, weights(g, {40}), weights(g, {40})));
    check_fusion(g, 1);
  }

  TEST_CASE("a residual and its norm are one kernel with both outputs") {
    Graph g;
    const Value sum = g.input("x", f32({"n", 40})) + g.input("skip", f32({"n", 40}));
    g.output("sum", sum);
    g.output("y", rms_norm(sum, weights(g, {40})));
    check_fusion(g, 1);
  }

  TEST_CASE("reductions share a kernel if they run along the same rows") {
    Graph g;
    const Value x = g.input("x", f32({"m", "n"}));
    const Value centered = x - expand_dims(mean(x, {1}), 1);
    g.output("y", centered / (amax(abs(centered), {1}, true) + 1));
    check_fusion(g, 1, "row-reductions");
    g.output("z", softmax(softmax(x * 3, 1), 0));
    check_fusion(g, 3, "reduce along different rows");
  }

  TEST_CASE("attention is one kernel with a mask for each of an image's windows") {
    Graph g;
    const Value x = g.input("x", f32({2 * 4, 3, 9, 16}));
    const Value scores = matmul(x, transpose(x, {0, 1, 3, 2}));
    const Value masked =
        reshape(scores, {2, 4, 3, 9, 9}) + g.constant(random_array(f32({4, 1, 9, 9})));
    g.output("y", matmul(softmax(reshape(masked, scores.shape())), x));
    check_fusion(g, 1, "attention");
  }

  TEST_CASE("attention is one kernel, unless its weights are needed") {
    Graph g;
    const Value q = heads(g.input("q", f32({2, "n", 24})));
    const Value k = g.input("k", f32({2, 3, "m", 8}));
    const Value scores =
        matmul(q, transpose(k, {0, 1, 3, 2})) * 0.3 + g.input("mask", f32({"n", "m"}));
    const Value weights = softmax(scores);
    g.output("y", relu(matmul(weights, g.input("v", f32({2, 3, "m", 70})))));
    check_fusion(g, 1, "attention");
    std::vector<CompileOptions> settings;
    for (const Isa isa : runnable_isas()) settings.push_back({.isas = {isa}});
    check_against_reference(g,
                            {{{"n", 1}, {"m", 67}},
                             {{"n", 400}, {"m", 1}},
                             {{"n", 7}, {"m", 0}},
                             {{"n", 33}, {"m", 32}}},
                            settings);
    g.output("weights", weights);
    check_fusion(g, 3, "each need a loop nest of their own");
  }

  TEST_CASE("lookups, their slices of ids, another operand and the concat are one kernel") {
    Graph g;
    std::vector<Value> parts = lookups(g, {16, 3, 40, 16, 100});
    parts.insert(parts.begin(), exp(g.input("dense", f32({"batch", 13}))));
    g.output(
        "y",
        relu(concat({concat({parts[0], parts[1]}, 1), concat({parts.begin() + 2, parts.end()}, 1)},
                    1)));
    check_fusion(g, 1, "gather-concat");
    g.output("lookup", parts[2]);
    check_fusion(g, 2, "is needed outside the kernel too, so it is computed once and stored");
  }

  TEST_CASE("gather-concat counts as one op, and holds no table twice") {
    Graph g;
    std::vector<Value> parts = lookups(g, std::vector(40, 16));
    g.output("y", concat(parts, 0));
    CHECK(explain(g, {.fusion = {.max_fusion_ops = 1}}).kernels == 1);
    CHECK(explain(g, {.fusion = {.enable_fusion = false}}).kernels == 81);
    CHECK(compile(g).weights.size() == (5 + 44) * 40 / 2 * 16 * 4);
  }

  TEST_CASE("bad ids follow the policy") {
    const auto look_up = [](BadIds policy) {
      return compute_with(
          [=](const std::vector<Value>& v) {
            return concat({gather(v[0], v[1], 0, policy), v[0]}, 0);
          },
          {{f32({3}), {1, 2, 3}}, {i64({4}), {-4, -1, 3, 0x1p32}}});
    };
    check_values(look_up(BadIds::zeros), {0, 3, 0, 0, 1, 2, 3});
    check_values(look_up(BadIds::clamp), {1, 3, 3, 3, 1, 2, 3});
    CHECK_CONTAINS(error_of([&] { look_up(BadIds::error); }), "id -4 at position [0]");
  }

  TEST_CASE("a bad id that is broadcast is reported at its first place") {
    const auto look_up = [](const std::vector<Value>& v) {
      return gather_elements(v[0], broadcast_to(v[1], {2, 3}), 1);
    };
    const std::vector<Array> inputs{random_array(f32({2, 4})), {i64({3}), {0, 1, 9}}};
    CHECK_CONTAINS(error_of([&] { compute_with(look_up, inputs); }), "id 9 at position [");
    CHECK_CONTAINS(error_of([&] { compute_with(look_up, inputs); }), "2]");
  }

  TEST_CASE("a group that would wait for itself is refused") {
    Graph g;
    const Value x = relu(g.input("x", f32({"n", 8})));
    g.output("y", x + matmul(matmul(x, weights(g, {8, 8})), weights(g, {8, 8})));
    g.output("x", x);
    check_fusion(g, 2, "each need a loop nest");
    Graph h;
    const Value a = exp(h.input("a", f32({"n", 8})));
    h.output("y", a + transpose(cumsum(transpose(a), 0)));
    CHECK_CONTAINS(to_string(explain(h)), "would make a cycle");
  }

  TEST_CASE("a view is no kernel") {
    Graph g;
    const Value x = g.input("x", f32({"n", 6}));
    g.output("same", reshape(x, {-1}));
    check_fusion(g, 0);
    g.output("y", reshape(exp(reshape(x, {-1, 2})), {-1, 3}));
    check_fusion(g, 1);
  }
}

}  // namespace
}  // namespace fusewright::test
