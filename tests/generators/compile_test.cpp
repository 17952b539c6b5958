#include <thread>

#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/session.h>
#include <fusewright/generators/support/cache_folder.h>
#include <fusewright/runtime/dims.h>

#include "support.h"

namespace fusewright::test {
namespace {

int64_t arena_bytes(const CompiledModel& model, int64_t size) {
  const runtime::Program& program = model.program();
  std::vector<int64_t> dims(program.dims.count);
  REQUIRE(runtime::evaluate_dims(program, {&size, 1}, dims.data()) == runtime::Status::ok);
  return dims[program.arena_bytes];
}

/// Six layers of one shape, each with weights of its own.
Graph stack() {
  Graph g;
  Value x = g.input("x", f32({"batch", 16}));
  for (int i = 0; i < 6; ++i) {
    x = tanh(matmul(x, transpose(g.constant(random_array(f32({16, 16}), i)))));
  }
  g.output("y", x);
  return g;
}

TEST_SUITE("generators") {
  TEST_CASE("equal kernels are compiled once, and intermediates share memory") {
    // With AVX2 a kernel has a second variant, for a few rows.
    const CompiledModel model = compile(stack(), {.isas = {Isa::baseline}});
    CHECK(model.report.kernels == 6);
    CHECK(model.kernels.size() == 1);
    CHECK(arena_bytes(model, 100) == 2 * 100 * 16 * 4);
    check_against_reference(stack(), {{{"batch", 100}}});
  }

  TEST_CASE("small intermediates lie side by side where a large one was") {
    Graph g;
    const auto layer = [&](Value x, int width) {
      return matmul(x, g.constant(random_array(f32({x.shape()[1], width}), g.nodes().size())));
    };
    const Value narrow = layer(layer(g.input("x", f32({"batch", 16})), 64), 16);
    g.output("y", layer(layer(layer(narrow, 16), 16) + narrow, 16));
    CHECK(arena_bytes(compile(g), 100) == 100 * (64 + 16) * 4);
    check_against_reference(g, {{{"batch", 100}}});
  }

  TEST_CASE("packed weights are stored once, whatever the instruction sets") {
    CHECK(compile(stack(), {.isas = {all_isas.begin(), all_isas.end()}}).weights.size() ==
          6 * 16 * 16 * 4);
  }

  TEST_CASE("what depends on constants alone is computed at compile time, unless it grows") {
    Graph g;
    const Value scale = exp(g.constant(Array(f32({2}), {0, 1})) * 0) + 1;
    const Value table = cast(g.constant(random_array(i8({4096, 2}))), DType::f32);
    g.output("y", gather(table, g.input("ids", i64({"n"}))) * scale);
    const CompiledModel model = compile(g);
    CHECK(model.report.kernels == 1);
    CHECK(model.report.groups[0].nodes.size() == 3);
    CHECK(model.weights.size() == 4096 * 2 + 64);
    check_against_reference(g);
  }

  TEST_CASE("an output may be an input, a constant or another output") {
    Graph g;
    const Value x = g.input("x", f32({2}));
    for (const Value value : {x, g.constant(Array(f32({1}), {7})), -x, -x}) g.output("y", value);
    const std::vector<Array> outputs = run(g, {{"x", Array(f32({2}), {1, 2})}});
    check_values(outputs[0], {1, 2});
    check_values(outputs[1], {7});
    check_values(outputs[2], {-1, -2});
    check_values(outputs[3], {-1, -2});
  }

  TEST_CASE("symbols broadcast if they are equal or 1 at run time") {
    Graph g;
    const Value first = g.input("a", f32({"m"}));
    g.output("y", first + g.input("b", f32({"n"})));
    Session session(compile(g));
    const auto add = [&](const Numbers& a, const Numbers& b) {
      return session.run({{"a", Array(f32({a.size()}), a)}, {"b", Array(f32({b.size()}), b)}})[0];
    };
    check_values(add({1, 2}, {10, 20}), {11, 22});
    check_values(add({1}, {10, 20}), {11, 21});
    check_values(add({1, 2}, {10}), {11, 12});
    CHECK(add({}, {10}).size() == 0);
    CHECK_CONTAINS(error_of([&] { add({1, 2}, {1, 2, 3}); }), "(m = 2, n = 3)");
    check_values(add({1, 2}, {10, 20}), {11, 22});
  }

  TEST_CASE("a wrong input names the expected and the given type") {
    Session session(compile(stack()));
    const auto error = [&](const Feed& feed) { return error_of([&] { session.run(feed); }); };
    CHECK(error({{"x", Array(f64({2, 16}))}}) ==
          R"(input "x" must be f32[batch, 16] but is f64[2, 16]; )"
          R"(convert it to f32, as with NumPy's astype("float32"))");
    CHECK(error({{"x", Array(f32({2, 15}))}}) ==
          R"(input "x" must be f32[batch, 16] but is f32[2, 15] (batch = 2))");
    CHECK(error({}) == R"(input "x" (f32[batch, 16]) is missing)");
    CHECK(error({{"z", Array(f32({}))}}) == R"(there is no input "z"; the inputs are ["x"])");
  }

  TEST_CASE("a dim can be fixed") {
    CHECK(compile(stack(), {.dims = {{"batch", 3}}}).signature.outputs[0].type == f32({3, 16}));
    CHECK_CONTAINS(error_of([] { compile(stack(), {.dims = {{"bacth", 3}}}); }),
                   R"(the dims are ["batch"])");
  }

  TEST_CASE("threads run one model at once, each in its own session") {
    const Graph graph = stack();
    const CompiledModel model = compile(graph);
    const Feed feed = sample_inputs(graph, {}, {{"batch", 2000}});
    const Array expected = Session(model).run(feed)[0];
    std::atomic<int> wrong = 0;
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        Session session(model);
        for (int i = 0; i < 20; ++i) {
          wrong += difference(session.run(feed)[0], expected, {}) ? 1 : 0;
        }
      });
    }
    threads.clear();
    CHECK(wrong == 0);
  }

  TEST_CASE("the cache gives back whatever bytes it was given") {
    const std::string name = std::string(cache_prefix) + "any_bytes";
    for (const std::string bytes : {"", "version https://git-lfs"}) {
      store_cached(name, bytes);
      CHECK(load_cached(name) == bytes);
    }
  }

  TEST_CASE("made-up ids are valid for each table, and span it") {
    Graph g;
    const std::vector<Value> rows = split(transpose(g.input("ids", i32({"n", 2}))), 0, {1, 1});
    g.output("small", gather(g.input("small", f32({3})), rows[0]));
    g.output("large", gather(g.input("large", f32({50})), cast(rows[1], DType::i64)));
    const Array ids = sample_inputs(g, {}, {{"n", 2000}}).at("ids");
    std::array<int64_t, 2> largest{};
    for (int64_t i = 0; i < ids.size(); ++i) {
      largest.at(i % 2) = std::max(largest.at(i % 2), ids.integer(i));
    }
    CHECK(largest == std::array<int64_t, 2>{2, 49});
  }
}

}  // namespace
}  // namespace fusewright::test
