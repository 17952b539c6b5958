#include <algorithm>
#include <random>

#include "support.h"

namespace fusewright::test {
namespace {

/// Checks the number of kernels, the values, and that `reason` is among the refusals.
void check_fusion(const Graph& graph, int kernels, const std::string& reason = "",
                  const FusionOptions& options = {}) {
  const FusionReport report = explain(graph, {.fusion = options});
  INFO(to_string(report));
  CHECK(report.kernels == kernels);
  if (reason.empty()) CHECK(report.refused.empty());
  CHECK_CONTAINS(to_string(report), reason);
  Dim::Bindings sizes;
  for (const std::string& symbol : graph.symbols()) sizes[symbol] = 19;
  check_against_reference(graph, {sizes}, {{.fusion = options}});
}

Value weights(Graph& g, const Shape& shape) {
  return g.constant(random_array(f32(shape), g.nodes().size()));
}

/// One lookup for each width, with its ids a row of one matrix.
std::vector<Value> lookups(Graph& g, const std::vector<int>& widths) {
  const Value ids = g.input("ids", i64({widths.size(), "batch"}));
  std::vector<Value> rows;
  for (const int width : widths) {
    const Value row = g.constant(Array(i64({}), {static_cast<double>(rows.size())}));
    rows.push_back(gather(weights(g, {5 + rows.size(), width}), gather(ids, row)));
  }
  return rows;
}

Graph random_graph(uint64_t seed) {
  std::mt19937_64 random(seed);
  Graph g;
  std::vector<Value> pool{g.input("a", f32({"n", "n"})), g.input("b", f32({"n", "n"}))};
  const Value ids = g.input("ids", i64({"n"}));
  for (int step = 0; step < 9; ++step) {
    const Value x = pool[pool.size() - 1 - random() % 2];
    const Value y = pool[random() % pool.size()];
    const std::vector<std::function<Value()>> moves{
        [&] { return x + y; },
        [&] { return x * y; },
        [&] { return tanh(x); },
        [&] { return transpose(x); },
        [&] { return matmul(x, y) * 0.25; },
        [&] { return x - mean(y, {1}, true); },
        [&] { return softmax(x, 0); },
        [&] { return gather(x, ids); },
        [&] { return slice(concat({x, y}, 1), 1, 1, "n"); },
        [&] { return reshape(-reshape(x, {-1}), x.shape()); }};
    pool.push_back(moves[random() % moves.size()]());
  }
  g.output("last", pool.back());
  g.output("other", pool[2 + random() % 8]);
  return g;
}

TEST_SUITE("fusion") {
  TEST_CASE("an elementwise DAG is one kernel, however many results it has") {
    Graph g;
    const Value x = g.input("x", f32({"n", 5}));
    const Value shifted = x + g.input("b", f32({5}));
    g.output("y", relu(shifted) - shifted * x);
    g.output("shifted", shifted);
    check_fusion(g, 1);
    check_fusion(g, 6, "", {.enable_fusion = false});
    check_fusion(g, 2, "max_fusion_ops is 3", {.max_fusion_ops = 3});
  }

  TEST_CASE("a product takes its bias and activation, but no second product") {
    Graph g;
    const Value hidden =
        gelu(matmul(g.input("x", f32({"n", 7})), weights(g, {7, 20})) + weights(g, {20}));
    g.output("hidden", hidden);
    check_fusion(g, 1);
    g.output("y", matmul(hidden, weights(g, {20, 3})));
    check_fusion(g, 2, "each needs a loop nest of its own");
  }

  TEST_CASE("a product takes a cheap prologue, but not one that it would repeat at great cost") {
    for (const bool cheap : {true, false}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 7}));
      g.output("y", matmul(cheap ? x * 2 : tanh(x), weights(g, {7, 20})));
      cheap ? check_fusion(g, 1) : check_fusion(g, 2, "reads each element many times");
    }
  }

  TEST_CASE("lookups, their slices of ids, another operand and the concat are one kernel") {
    Graph g;
    std::vector<Value> parts = lookups(g, {16, 3, 40, 16, 100});
    parts.insert(parts.begin(), exp(g.input("dense", f32({"batch", 13}))));
    g.output("y", relu(concat(parts, 1)));
    check_fusion(g, 1);
    CHECK(explain(g).groups[0].pattern == "gather-concat");
    g.output("lookup", parts[2]);
    check_fusion(g, 2, "is an output of the graph");
  }

  TEST_CASE("gather-concat is not bound by the limit on ops") {
    Graph g;
    g.output("y", concat(lookups(g, std::vector(40, 8)), 0));
    CHECK(explain(g).kernels == 1);
    CHECK(explain(g, {.fusion = {.enable_fusion = false}}).kernels == 81);
  }

  TEST_CASE("a group that would wait for itself is refused") {
    Graph g;
    const Value x = relu(g.input("x", f32({"n", 8})));
    g.output("y", x + matmul(matmul(x, weights(g, {8, 8})), weights(g, {8, 8})));
    check_fusion(g, 3, "cycle");
  }

  TEST_CASE("a view is no kernel") {
    Graph g;
    const Value x = g.input("x", f32({"n", 6}));
    g.output("same", reshape(x, {-1}));
    check_fusion(g, 0);
    g.output("y", reshape(exp(reshape(x, {-1, 2})), {-1, 3}));
    check_fusion(g, 1);
  }

  TEST_CASE("random graphs give the reference's values") {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      const Graph g = random_graph(seed);
      INFO(to_string(g));
      check_against_reference(g, {{{"n", 19}}});
    }
  }
}

}  // namespace
}  // namespace fusewright::test
