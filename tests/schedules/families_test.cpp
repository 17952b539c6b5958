#include <cstring>

#include <fusewright/generators/sample_inputs.h>
#include <fusewright/runtime/thread_pool.h>

#include "support.h"

namespace fusewright::test {
namespace {

Graph dense_layer(const Dim& rows, int depth, int columns) {
  Graph g;
  const Value x = g.input("x", f32({rows, depth}));
  const Value w = g.constant(random_array(f32({columns, depth})));
  g.output("y", relu(matmul(x, transpose(w)) + g.constant(random_array(f32({columns})))));
  return g;
}

/// The defaults, then each other value of each knob that the graph's kernels declare.
std::vector<CompileOptions> every_knob(const Graph& graph) {
  std::vector<CompileOptions> settings{{}};
  for (const auto& [name, values] : compile(graph).knobs) {
    for (size_t i = 1; i < values.size(); ++i) settings.push_back({.knobs = {{name, values[i]}}});
  }
  REQUIRE(settings.size() > 1);
  return settings;
}

TEST_SUITE("schedules") {
  TEST_CASE("a product is right round every tile, block and panel") {
    std::vector<Dim::Bindings> sizes;
    for (const int rows : {1, 2, 3, 5, 6, 7, 383, 385}) sizes.push_back({{"rows", rows}});
    const Graph layer = dense_layer("rows", 9, 65);
    check_against_reference(layer, sizes, every_knob(layer));
    for (const auto& [rows, columns] : {std::pair(1, 1), {5, 15}, {7, 17}, {13, 64}, {400, 129}}) {
      check_against_reference(dense_layer(rows, 3, columns));
    }
  }

  TEST_CASE("a product of two inputs is right when it spans many tasks") {
    Graph g;
    g.output("y",
             matmul(g.input("a", f32({"batch", "m", 20})), g.input("b", f32({"batch", 20, "n"}))));
    check_against_reference(g, {{{"batch", 1}, {"m", 3500}, {"n", 70}},
                                {{"batch", 3}, {"m", 800}, {"n", 130}},
                                {{"batch", 900}, {"m", 3}, {"n", 5}}});
  }

  TEST_CASE("maps, transposes, reductions and joins are right under every knob, in many tasks") {
    const std::vector<std::function<Value(Value)>> builders{
        [](Value x) { return x * x; },
        [](Value x) { return transpose(x); },
        [](Value x) { return softmax(x); },
        [](Value x) { return sum(x, {0}); },
        [](Value x) { return concat({x, -x}, 0); },
        [](Value x) { return concat({x, -x}, 1); }};
    for (const auto& build : builders) {
      Graph g;
      g.output("y", build(g.input("x", f32({"m", "n"}))));
      INFO(to_string(g));
      check_against_reference(g, {{{"m", 1001}, {"n", 67}}, {{"m", 2}, {"n", 40001}}},
                              every_knob(g));
    }
  }

  TEST_CASE("prefetching from large tables reads no id past the last") {
    for (const int axis : {0, 1}) {
      Graph g;
      const Value table = g.input("table", f32({"rows", 40}));
      const Value first = gather(table, g.input("a", i64({"n"})));
      g.output("y", concat({first, gather(table, g.input("b", i32({"n"})))}, axis));
      check_against_reference(g, {{{"rows", 1000}, {"n", 1}}, {{"rows", 1000}, {"n", 900}}},
                              every_knob(g));
    }
  }

  TEST_CASE("a knob refuses a value that it does not offer") {
    CHECK_CONTAINS(error_of([] { compile(dense_layer(8, 8, 8), {.knobs = {{"unroll", 3}}}); }),
                   R"(knob "unroll" is 3 but must be one of [4, 2, 1])");
  }

  TEST_CASE("results do not depend on the number of threads") {
    Graph g;
    const Value x = g.input("x", f32({300, 200}));
    g.output("y", softmax(matmul(x, transpose(x))));
    const Feed feed = sample_inputs(g);
    std::vector<Array> results;
    for (const int threads : {1, 2, 5}) {
      runtime::set_thread_count(threads);
      results.push_back(run(g, feed)[0]);
      CHECK(std::memcmp(results[0].data(), results.back().data(), results[0].bytes()) == 0);
    }
    runtime::set_thread_count(0);
  }
}

}  // namespace
}  // namespace fusewright::test
