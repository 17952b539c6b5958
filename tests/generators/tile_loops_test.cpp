// The items are a few megabytes each, or tiling would not pay.
#include <cstring>

#include <fusewright/dsl/control.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/cpu/thread_pool.h>

#include "project.h"
#include "support.h"

namespace fusewright::test {
namespace {

/// How many steps each loop has, of those that are `parallel` or of the others.
std::vector<int> loops_of(const CompiledModel& model, bool parallel = false) {
  const runtime::Program& program = model.program();
  std::vector<int> lengths;
  for (const runtime::TileLoop& loop : program[program.tile_loops]) {
    if ((loop.workspace >= 0) == parallel) lengths.push_back(loop.end - loop.first);
  }
  return lengths;
}

constexpr FusionOptions untiled{.enable_tile_fusion = false, .enable_batch_tiling = false};
constexpr FusionOptions by_batch{.enable_tile_fusion = false};
constexpr FusionOptions by_rows{.enable_batch_tiling = false};

/// Checks that tiles give the bits of the whole batch, which is "n". Any other symbol is 9.
std::vector<int> check_tiles(const Graph& graph, const FusionOptions& fusion = by_batch) {
  const CompiledModel model = compile(graph, {.fusion = fusion});
  const CompiledModel plain = compile(graph, {.fusion = untiled});
  CHECK(loops_of(plain).empty());
  CHECK(loops_of(plain, true).empty());
  Session tiled(model);
  Session whole(plain);
  for (const auto& [batch, threads] :
       {std::pair{3, 1}, {7, 2}, {7, 3}, {2, 2}, {8, 3}, {1, 2}, {0, 1}}) {
    CAPTURE(batch);
    CAPTURE(threads);
    Feed feed;
    for (const Value& input : graph.inputs()) {
      const Shape shape = substitute(input.shape(), {{"n", batch}, {"steps", 9}});
      feed.emplace(input.label(), random_array(f32(shape), batch + threads));
    }
    const std::vector<Array> expected = whole.run(feed);
    runtime::set_thread_count(threads);
    const std::vector<Array> got = tiled.run(feed);
    runtime::set_thread_count(0);
    for (size_t i = 0; i < got.size(); ++i)
      CHECK(std::memcmp(got[i].data(), expected[i].data(), got[i].bytes()) == 0);
  }
  return loops_of(model);
}

/// A recurrent layer over `x`, which is [time, batch, features].
LoopValues recur(Value x, Value start, const std::function<Value(Value)>& feedback) {
  return loop(x.graph(), {x.shape()[0]}, {start}, [&](const Dim& time, const Values& state) {
    const Value next = tanh(reshape(slice(x, 0, time, 1), start.shape()) + feedback(state[0]));
    return LoopValues{{next}, {next}};
  });
}

size_t count_forks(const Graph& graph, const Feed& feed) {
  const CompiledModel model = compile(graph);
  Session session(model);
  return forks_of(2, [&] { session.run(feed); }).size();
}

TEST_SUITE("generators") {
  TEST_CASE("each thread takes its own items through recurrent layers") {
    Graph g;
    const Value starts = g.input("starts", f32({2, "n", 32}));
    Value x = g.input("x", f32({"steps", "n", 20}));
    for (const int layer : {0, 1}) {
      const LoopValues states =
          recur(project(x, 32), reshape(slice(starts, 0, layer, 1), {"n", 32}),
                [](Value h) { return project(h, 32) / 8; });
      g.output(fmt::format("last{}", layer), states.state[0]);
      x = states.collected[0];
    }
    g.output("y", project(x, 5));
    check_tiles(g, {});
    CHECK(count_forks(g, {{"starts", random_array(f32({2, 4, 32}))},
                          {"x", random_array(f32({50, 4, 20}))}}) == 1);
    runtime::set_thread_count(2);
    check_against_reference(g, {{{"n", 5}, {"steps", 30}}, {{"n", 900}, {"steps", 0}}});
    runtime::set_thread_count(0);
  }

  TEST_CASE("a loop that mixes its items, counts them or has a trip for each is not divided") {
    const std::vector<std::function<Value(Value)>> feedbacks{
        [](Value h) { return project(flip(h, 0), 32); },
        [](Value h) { return project(h, 32) + slice(h, 0, 0, 1); },
        [](Value h) { return project(h, 32) / scalar(h.graph(), "n", DType::f32); },
        [](Value h) { return project(h, 32); }};
    for (const auto& feedback : feedbacks) {
      Graph g;
      const Dim trips = &feedback == &feedbacks.back() ? "n" : "steps";
      const Value x = g.input("x", f32({trips, "n", 32}));
      g.output("y", recur(x, g.input("h", f32({"n", 32})), feedback).collected[0]);
      INFO(to_string(g));
      CHECK(loops_of(compile(g), true).empty());
    }
  }

  TEST_CASE("a loop is divided unless what it carries for all items is needed afterwards") {
    for (const bool is_needed : {false, true}) {
      Graph g;
      const Values start{g.input("x", f32({"n", 32})), g.input("gain", f32({1 << 14, 32}))};
      const LoopValues last = loop(g, {20}, start, [](const Dim&, const Values& state) {
        return LoopValues{{tanh(project(state[0] * slice(state[1], 0, 0, 1), 32)), state[1] / 2}};
      });
      g.output("y", last.state[0]);
      if (is_needed) g.output("rest", last.state[1]);
      CHECK(loops_of(compile(g), true).empty() == is_needed);
      check_tiles(g, {});
      check_against_reference(g, {{{"n", 0}}});
    }
  }

  TEST_CASE("a loop's items are not cut so small that its kernels would sum in another order") {
    Graph g;
    const Value weights = g.input("w", f32({64, 64}));
    const auto feedback = [&](Value h) { return matmul(h, transpose(weights)); };
    const Value x = g.input("x", f32({"steps", "n", 64}));
    g.output("y", recur(x, g.input("h", f32({"n", 64})), feedback).collected[0]);
    CHECK(loops_of(compile(g), true) == std::vector{1});
    check_tiles(g, {});
  }

  TEST_CASE("kernels alone are not worth a copy of an input whose items are interleaved") {
    Graph g;
    g.output("y", project(softmax(project(g.input("x", f32({50, "n", 64})), 256)), 64));
    CHECK(loops_of(compile(g), true).empty());
  }

  TEST_CASE("an interleaved operand may be empty") {
    Graph g;
    const Value x =
        concat({g.input("none", f32({0, "n", 32})), g.input("x", f32({"steps", "n", 32}))}, 0);
    g.output("y", project(softmax(x), 32));
    check_against_reference(g, {{{"n", 3}, {"steps", 2}}});
  }

  TEST_CASE("the tokens of one sequence are items too") {
    Graph g;
    g.output("y", project(softmax(project(g.input("x", f32({1, "n", 64})), 256)), 64));
    CHECK(count_forks(g, {{"x", random_array(f32({1, 200, 64}))}}) == 1);
    runtime::set_thread_count(3);
    check_against_reference(g, {{{"n", 200}}});
    runtime::set_thread_count(0);
  }

  TEST_CASE("tiles of a batch keep what the caller and later steps read") {
    Graph g;
    const auto layer = [&](Value x, int filters, int taps, int groups = 1) {
      const TensorType type = f32({filters, x.shape()[1] / groups, taps, taps});
      const Value weights = g.constant(random_array(type, g.nodes().size()));
      return relu(conv(x, weights, {}, {.pads = Shape(4, taps / 2)}, groups));
    };
    const Value stem = layer(g.input("x", f32({"n", 3, 96, 96})), 32, 3);
    g.output("stem", stem);
    Value x = layer(layer(stem, 32, 3, 32), 32, 3) + stem;
    x = x * sigmoid(layer(mean(x, {2, 3}, true), 32, 1));
    const Value skipped = layer(x, 16, 1);
    g.output("y", layer(layer(softmax(layer(skipped, 16, 1), 0), 16, 1), 16, 1) + skipped);
    const std::vector<int> loops = check_tiles(g);
    REQUIRE(!loops.empty());
    CHECK(loops[0] >= 6);
  }

  TEST_CASE("an op that mixes the items, counts them or numbers them is in no batch loop") {
    const std::vector<std::function<Value(Value)>> ops{
        [](Value x) { return flip(x, 0); }, [](Value x) { return x - mean(x, {0}, true); },
        [](Value x) { return x / scalar(x.graph(), "n", DType::f32); },
        [](Value x) { return x + reshape(cast(arange(x.graph(), "n"), DType::f32), {"n", 1, 1}); },
        [](Value x) { return reshape(moveaxis(x, 0, 1), x.shape()); }};
    for (const auto& op : ops) {
      Graph g;
      const Value x = project(project(project(g.input("x", f32({"n", 8192, 16})), 16), 16), 16);
      g.output("y", project(project(project(op(x), 16), 16), 16));
      INFO(to_string(g));
      CHECK(check_tiles(g).size() == 2);
    }
  }

  TEST_CASE("a tensor whose batch has another name is read whole") {
    Graph g;
    const Value x = project(g.input("x", f32({"n", 8192, 16})), 16);
    g.output("y",
             project(project(x + reshape(g.input("z", f32({"m", 8192 * 16})), x.shape()), 16), 16));
    runtime::set_thread_count(1);
    check_against_reference(g, {{{"n", 3}, {"m", 3}}});
    runtime::set_thread_count(0);
  }

  TEST_CASE("a result does not take the memory of a residual whose batch has another name") {
    Graph g;
    const Shape image{"n", 8192, 16};
    const Value x = g.input("x", f32(image));
    const Value residual = reshape(project(g.input("z", f32({"m", 16})), 16), image);
    const Value sum = project(project(residual, 16) + x, 16) + residual;
    g.output("y", project(project(project(sum, 16), 16), 16));
    runtime::set_thread_count(1);
    check_against_reference(g, {{{"n", 3}, {"m", 3 * 8192}}});
    runtime::set_thread_count(0);
  }

  TEST_CASE("attention over many queries does not end a run of the batch") {
    Graph g;
    const Value x = project(g.input("x", f32({"n", 64, 49, 32})), 32);
    g.output("y", project(attention(project(x, 32), x, x), 32));
    CHECK(check_tiles(g) == std::vector{4});
  }

  TEST_CASE("an MLP takes its rows in tiles, alone and inside a loop over the batch") {
    Graph g;
    const Value x = softmax(g.input("x", f32({"n", 41, 53, 24})));
    const Value hidden = gelu(project(x, 200));
    g.output("y", softmax(x + project(hidden, 24)));
    CHECK(check_tiles(g, by_rows) == std::vector{2});
    CHECK(check_tiles(g, {}) == std::vector{4, 2});
    g.output("hidden", hidden);
    CHECK(check_tiles(g, {}).size() == 2);
  }

  TEST_CASE("rows are tiled whether their number is fixed, a symbol or a product of two") {
    for (const Shape& rows : {Shape{2501}, Shape{"n"}, Shape{"n", "m"}}) {
      Graph g;
      const Value x = g.input("x", f32(joined(rows, {24})));
      // The divisor is the number of all the rows, and not that of a tile.
      const Value hidden = relu(project(x, 300)) / scalar(g, rows[0], DType::f32);
      g.output("y", project(hidden, 24) + x);
      CHECK(loops_of(compile(g, {.isas = runnable_isas(), .fusion = by_rows})) == std::vector{2});
      std::vector<Dim::Bindings> sizes{
          {{"n", 2501}, {"m", 2}}, {{"n", 0}, {"m", 5}}, {{"n", 3}, {"m", 1}}};
      const auto is_unused = [&](const auto& size) {
        return std::ranges::count(rows, Dim(size.first)) == 0;
      };
      for (Dim::Bindings& each : sizes) std::erase_if(each, is_unused);
      check_against_reference(g, sizes, every_isa());
    }
  }

  TEST_CASE("a product that reads other rows, or knows which it has, is in no loop over rows") {
    constexpr int rows = 3000;
    const std::vector<std::function<Value(Value)>> ops{
        [](Value x) { return flip(x, 1); }, [](Value x) { return x + slice(x, 1, 0, 1); },
        [](Value x) { return x + reshape(cast(arange(x.graph(), rows), DType::f32), {rows, 1}); },
        [](Value x) { return x + x.graph().constant(random_array(f32({rows, 128}))); }};
    for (const auto& op : ops) {
      Graph g;
      g.output("y", project(op(project(g.input("x", f32({"n", rows, 16})), 128)), 16));
      INFO(to_string(g));
      check_tiles(g, {});
      CHECK(loops_of(compile(g, {.fusion = by_rows})).empty());
    }
  }

  TEST_CASE("a batch stays whole where the weights outweigh an item") {
    Graph g;
    g.output("y", project(project(g.input("x", f32({"n", 64, 1024})), 1024), 1024));
    CHECK(loops_of(compile(g)).empty());
  }

  TEST_CASE("each thread takes its own items through a model, if there are enough") {
    Graph g;
    const Value hidden = project(softmax(g.input("x", f32({"n", 500, 24}))), 72);
    g.output("y", softmax(project(softmax(project(hidden, 40)), 72) + hidden));
    check_tiles(g, {});
    const CompiledModel model = compile(g);
    CHECK(loops_of(model, true) == std::vector{6});
    Session session(model);
    const auto forks = [&](int batch) {
      return forks_of(3, [&] { session.run({{"x", random_array(f32({batch, 500, 24}))}}); }).size();
    };
    CHECK(forks(6) == 1);
    CHECK(forks(2) > 1);
    CHECK(forks(7) == 1 + forks(1));
    CHECK(forks(37) == 1);
  }

  TEST_CASE("a recommender's rows are divided among the threads after its ids are checked") {
    Graph g;
    const Value dense = project(relu(project(g.input("x", f32({"n", 13})), 100)), 16);
    const Value rows =
        gather(g.constant(random_array(f32({1 << 18, 16}))), g.input("id", i64({"n"})));
    g.output("y", project(relu(project(concat({dense, rows}, 1), 300)), 1));
    const CompiledModel model = compile(g);
    CHECK(loops_of(model, true) == std::vector{static_cast<int>(model.work.size()) - 1});
    runtime::set_thread_count(3);
    check_against_reference(g, {{{"n", 1001}}, {{"n", 200}}, {{"n", 3}}});
    Numbers ids(1001);
    ids[900] = 1 << 18;
    const Feed feed{{"x", random_array(f32({1001, 13}))}, {"id", Array(i64({1001}), ids)}};
    CHECK_THROWS_WITH(Session(model).run(feed), doctest::Contains("[900]"));
    runtime::set_thread_count(0);
  }

  TEST_CASE("padded images of symbolic size are divided too, even empty ones") {
    Graph g;
    Value x = g.input("x", f32({"n", 8, "h", "w"}));
    for (const int groups : {1, 8, 1}) {
      const Value weights = g.constant(random_array(f32({8, 8 / groups, 3, 3}), groups));
      x = relu(conv(x, weights, {}, {.pads = Shape(4, 2)}, groups));
    }
    g.output("y", x);
    const CompiledModel model = compile(g);
    CHECK(loops_of(model, true) == std::vector{static_cast<int>(model.work.size())});
    runtime::set_thread_count(2);
    check_against_reference(g,
                            {{{"n", 3}, {"h", 41}, {"w", 50}}, {{"n", 90}, {"h", 0}, {"w", 50}}});
    runtime::set_thread_count(0);
  }

  TEST_CASE("a kernel may move the batch to another axis, but not mix it with one") {
    const auto attend = [](const std::function<Value(Value)>& arrange) {
      Graph g;
      const Value all = arrange(project(g.input("x", f32({"n", 200, 32})), 96));
      const auto part = [&](int i) { return reshape(slice(all, 0, i, 1), {"n", 1, 200, 32}); };
      g.output("y", project(attention(part(0), part(1), part(2)), 32));
      check_tiles(g, {});
      return loops_of(compile(g), true);
    };
    CHECK(attend([](Value x) { return moveaxis(reshape(x, {"n", 200, 3, 32}), 2, 0); }) ==
          std::vector{3});
    CHECK(attend([](Value x) { return reshape(x, {3, "n", 200, 32}); }).empty());
  }
}

}  // namespace
}  // namespace fusewright::test
