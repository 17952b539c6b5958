// Graphs that are cut up, or built in another way, so that they compile in linear time.
#include <fusewright/dsl/control.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

TEST_SUITE("generators") {
  TEST_CASE("a wide gather-concat is one kernel in pieces, and checks every table") {
    Graph graph;
    const Value bag =
        embedding_bag(graph.input("bags", f32({9, 5})), graph.input("items", i64({7})),
                      graph.input("offsets", i64({"n"})));
    Values parts{bag};
    for (int i = 0; i < 66; ++i) {
      const Value table = graph.input(fmt::format("table{}", i), f32({9, 1 + i % 5}));
      parts.push_back(gather(table, graph.input(fmt::format("ids{}", i), i64({"n"})), 0));
    }
    parts.push_back(bag);
    graph.output("y", relu(concat(parts, 1)));
    CHECK(explain(graph).kernels == 1);
    Feed feed = sample_inputs(graph, {}, {{"n", 3}});
    const CompiledModel model = compile(graph);
    check_values(Session(model).run(feed)[0],
                 run(graph, feed, {.fusion = {.enable_fusion = false}})[0].numbers());
    feed.at("ids65").set_integer(1, 9);
    CHECK_CONTAINS(error_of([&] { Session(model).run(feed); }), "table65");
  }

  TEST_CASE("a long chain of free ops is split") {
    Graph graph;
    Value x = graph.input("x", f32({3}));
    for (int i = 0; i < 100; ++i) x = cast(x, i % 2 == 0 ? DType::f64 : DType::f32);
    graph.output("y", x);
    CHECK(explain(graph).kernels == 3);
    check_values(run(graph, {{"x", Array(f32({3}), {1, 2, 3})}})[0], {1, 2, 3});
  }

  TEST_CASE("nested loops that lengthen their value are not drafted twice at each level") {
    constexpr int depth = 16;
    Graph graph;
    const Value x = graph.input("x", f32({1}));
    int drafts = 0;
    const std::function<Value(Value, int)> nest = [&](Value value, int level) {
      if (level == 0) return ++drafts, concat({value, x}, 0);
      const auto body = [&](const Dim&, const Values& state) {
        return LoopValues{.state = {nest(state[0], level - 1)}};
      };
      return loop(graph, {.trips = level > 2 ? 1 : 2}, {value}, body).state[0];
    };
    graph.output("y", nest(x, depth));
    CHECK(drafts <= depth + 1);
    check_values(run(graph, {{"x", Array(f32({1}), {7})}})[0], {7, 7, 7, 7, 7});
  }

  TEST_CASE("a slice of a slice has no longer a formula") {
    CHECK(max(max(Dim("n") - 1, 0) - 1, 0) == max(Dim("n") - 2, 0));
  }
}

}  // namespace
}  // namespace fusewright::test
