#include <algorithm>
#include <cmath>

#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

Value weights(Graph& g, const Shape& shape) {
  return g.constant(random_array(f32(shape), g.nodes().size()));
}

/// The shapes that the products give, once the passes have run.
std::string products_of(const Graph& graph) {
  const Prepared prepared = prepare(graph, CompileOptions{});
  std::string text;
  for (const Node& node : prepared.graph.nodes()) {
    if (node.access.family == Family::contraction) text += to_string(node.types[0]);
  }
  return text;
}

/// An MLP with its norm and its residual, over [n, t, 8].
Value block(Value x) {
  Graph& g = x.graph();
  const Value normed = layer_norm(x, weights(g, {8}), weights(g, {8}));
  const Value hidden = gelu(matmul(normed, weights(g, {8, 20})) + weights(g, {20}));
  return x + matmul(hidden, weights(g, {20, 8}));
}

TEST_SUITE("ops") {
  TEST_CASE("the products before a slice of rows compute only those rows") {
    for (const Dim& token : {Dim(0), Dim("t") - 1}) {
      Graph g;
      const Value x = g.input("x", f32({"n", "t", 8}));
      g.output("y", slice(block(x + g.input("positions", f32({"t", 8}))), 1, token, 1));
      CHECK(products_of(g) == "f32[n, 1, 20]f32[n, 1, 8]");
      check_against_reference(g, {{{"n", 2}, {"t", 5}}, {{"n", 1}, {"t", 1}}});
    }
  }

  TEST_CASE("a slice stops at rows that something else needs, and at ops that mix rows") {
    Graph shared;
    const Value first = block(shared.input("x", f32({2, 7, 8})));
    shared.output("all", first);
    shared.output("y", slice(block(first), 1, 5, 3, -2));
    CHECK(products_of(shared) == "f32[2, 7, 20]f32[2, 7, 8]f32[2, 3, 20]f32[2, 3, 8]");
    check_against_reference(shared);

    Graph two;
    const Value y = block(two.input("x", f32({2, 7, 8})));
    two.output("y", slice(y, 1, 0, 1) - slice(y, 1, 1, 1));
    CHECK(products_of(two) == "f32[2, 7, 20]f32[2, 7, 8]");

    Graph mixed;
    const Value x = layer_norm(block(mixed.input("x", f32({2, 7, 8}))), weights(mixed, {7, 8}),
                               weights(mixed, {7, 8}), 1);
    mixed.output("y", slice(matmul(x, weights(mixed, {8, 7})), 1, 2, 1));
    CHECK(products_of(mixed) == "f32[2, 7, 20]f32[2, 7, 8]f32[2, 1, 7]");
    check_against_reference(mixed);
  }

  TEST_CASE("a slice leaves attention whole") {
    Graph g;
    const Value x = g.input("x", f32({2, 70, 8}));
    const Value attended = matmul(softmax(matmul(x, transpose(x, {0, 2, 1}))), x);
    g.output("y", slice(matmul(attended, weights(g, {8, 5})), 1, 0, 1));
    CHECK(products_of(g) == "f32[2, 70, 70]f32[2, 70, 8]f32[2, 1, 5]");
    CHECK(explain(g).kernels == 2);
  }

  TEST_CASE("taps that meet only padding are dropped, unless they would make a NaN of it") {
    const auto window_of = [](const Shape& image, const Window& window, double corner = 1) {
      Graph g;
      Array taps = random_array(f32({5, 2, 3, 5}));
      taps.set_number(0, corner);
      g.output("y",
               conv(g.input("x", f32(joined(Shape{"n", 2}, image))), g.constant(taps), {}, window));
      check_against_reference(g, {{{"n", 2}}});
      const Prepared prepared = prepare(g, CompileOptions{});
      const auto found = std::ranges::find_if(prepared.graph.nodes(), [](const Node& node) {
        return node.access.family == Family::contraction;
      });
      return without(found->operands[1].shape(), {0, 1});
    };
    const Window wide{.dilations = {6, 4}, .pads = {6, 8, 6, 8}};
    CHECK(window_of({6, 8}, wide) == Shape{1, 3});
    CHECK(window_of({7, 9}, wide) == Shape{3, 5});
    CHECK(window_of({6, 8}, wide, INFINITY) == Shape{3, 5});
    CHECK(window_of({2, 3}, {.strides = {2, 3}, .pads = {1, 4, 1, 1}}) == Shape{2, 4});
    CHECK(window_of({1, 2}, {.pads = {0, 4, 2, 0}}) == Shape{1, 2});
  }

  TEST_CASE("a mask or a bias that every head would compute again is folded") {
    const auto operations = [](DType stored) {
      Graph g;
      const Value regions = cast(g.constant(random_array({stored, {32, 48}})), DType::f32);
      const Value mask = sigmoid(expand_dims(regions, 1) - expand_dims(regions, 2));
      g.output("y", g.input("x", f32({"n", 32, 3, 48, 48})) + expand_dims(mask, 1));
      check_against_reference(g, {{{"n", 1}}});
      return to_string(prepare(g, CompileOptions{}).graph);
    };
    CHECK(operations(DType::f32).find("= sigmoid") == std::string::npos);
    CHECK_CONTAINS(operations(DType::f16), "= sigmoid");
  }

  TEST_CASE("an average pool comes before a pointwise convolution, but for its padding") {
    for (const int pad : {0, 1}) {
      Graph g;
      const Value x =
          conv(g.input("x", f32({"n", 6, 9, 8})), weights(g, {4, 3, 1, 1}), weights(g, {4}), {}, 2);
      g.output("y",
               average_pool(x, {2, 2}, {.strides = {2, 2}, .pads = Shape(4, pad)}, false, true));
      const Prepared prepared = prepare(g, CompileOptions{});
      CHECK_CONTAINS(to_string(prepared.graph), "unpadded_conv");
      for (const Node& node : prepared.graph.nodes()) {
        if (node.op != nullptr && node.op->name == "unpadded_conv")
          CHECK(node.types[0].shape[2] == (pad == 0 ? 4 : 9));
      }
      check_against_reference(g, {{{"n", 2}}});
    }
  }
}

}  // namespace
}  // namespace fusewright::test
