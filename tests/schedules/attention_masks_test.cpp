#include <cmath>
#include <limits>

#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

constexpr double lowest = std::numeric_limits<float>::lowest();

/// Attention in pieces, with a `bias` for its scores, over [2, heads, t, 8].
Graph biased_attention(const std::function<Value(Graph&)>& bias) {
  Graph g;
  const TensorType heads = f32({2, 3, "t", 8});
  const Value queries = g.input("q", heads);
  const Value scores = matmul(queries, transpose(g.input("k", heads), {0, 1, 3, 2}));
  const Value weights = softmax(scores + bias(g));
  g.output("y", matmul(weights, g.input("v", heads)));
  return g;
}

/// A causal mask with padding, as exporters write it.
Value exported_mask(Graph& g) {
  const Value keys = arange(g, "t");
  const Value queries = expand_dims(keys, 1);
  const Value is_seen =
      logical_and(greater_equal(queries, scalar(g, 0)), less_equal(keys, queries));
  const Value zero = g.constant(Array(f32({}), {0}));
  return where(logical_and(is_seen, g.input("is_token", {DType::boolean, {2, 1, 1, "t"}})), zero,
               scalar_like(zero, lowest));
}

Feed random_heads(int length) {
  Feed feed;
  for (int seed = 0; const char* name : {"q", "k", "v"})
    feed.emplace(name, random_array(f32({2, 3, length, 8}), ++seed));
  return feed;
}

TEST_SUITE("schedules") {
  TEST_CASE("keys under the lowest float are skipped, but not by a row that has no others") {
    constexpr int length = 301;
    const Graph g = biased_attention(exported_mask);
    Feed feed = random_heads(length);
    // The second sequence is padded on the left, so its first rows see no key at all.
    Numbers is_token(2 * length, 1);
    std::fill_n(is_token.begin() + length, 100, 0);
    feed.emplace("is_token", Array({DType::boolean, {2, 1, 1, length}}, is_token));
    const Numbers expected = run(g, feed, {.fusion = {.enable_fusion = false}})[0].numbers();
    for (const CompileOptions& options : every_isa())
      check_values(run(g, feed, options)[0], expected, {1e-4, 1e-5});

    feed.at("v").set_number((length - 1) * 8, NAN);
    const Array result = run(g, feed)[0];
    CHECK(result.number(0) == doctest::Approx(expected[0]));
    CHECK(std::isnan(result.number((length - 1) * 8)));
  }

  TEST_CASE("the lowest float does not mask a key that another bias leaves the best") {
    constexpr int length = 200;
    const Graph g = biased_attention([](Graph& graph) {
      const Value mask = exported_mask(graph);
      return mask + graph.input("bias", f32({"t"}));
    });
    Feed feed = random_heads(length);
    feed.emplace("is_token", Array({DType::boolean, {2, 1, 1, length}}, Numbers(2 * length, 1)));
    Numbers bias(length, -INFINITY);
    bias.back() = 0;
    feed.emplace("bias", Array(f32({length}), bias));
    CHECK(run(g, feed)[0].number(0) == doctest::Approx(feed.at("v").number((length - 1) * 8)));
  }

  TEST_CASE("a bias from memory is right in the last block of keys, and in any order") {
    for (const bool is_flipped : {false, true}) {
      const Graph g = biased_attention([&](Graph& graph) {
        const Value bias = graph.input("bias", f32({3, "t", "t"}));
        return is_flipped ? flip(bias, 2) : bias;
      });
      check_against_reference(g, {{{"t", 1}}, {{"t", 35}}, {{"t", 129}}, {{"t", 181}}},
                              every_isa());
    }
  }

  TEST_CASE("a mask of keys alone gets no axis of queries from a test of their positions") {
    const Graph g = biased_attention(exported_mask);
    CHECK(to_string(prepare(g, CompileOptions{}).graph).find("= greater_equal") ==
          std::string::npos);
  }

  TEST_CASE("a bias by relative position is looked up with its heads first") {
    const Graph g = biased_attention([](Graph& graph) {
      const Value table = graph.constant(random_array(f32({32, 3})));
      return transpose(gather(table, graph.input("buckets", i64({"t", "t"}))), {2, 0, 1});
    });
    const Prepared prepared = prepare(g, CompileOptions{});
    const auto lookup = std::ranges::find(prepared.graph.nodes(), Family::gather,
                                          [](const Node& node) { return node.access.family; });
    CHECK(lookup->types[0] == f32({3, "t", "t"}));
    check_against_reference(g, {{{"t", 5}}, {{"t", 140}}});
  }
}

}  // namespace
}  // namespace fusewright::test
