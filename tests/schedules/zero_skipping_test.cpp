#include <cmath>
#include <cstring>

#include <fusewright/generators/check.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/cpu/thread_pool.h>

#include "support.h"

namespace fusewright::test {
namespace {

bool same_bits(const Array& a, const Array& b) {
  return a.bytes() == b.bytes() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
}

/// Rows whose share of positive elements goes from none to all, and again.
Array rows_of_every_density(const TensorType& type) {
  Array x = random_array(type);
  const int64_t length = type.shape.back().value();
  for (int64_t i = 0; i < x.size(); ++i)
    x.set_number(i, x.number(i) + static_cast<double>(i / length % 23 - 11) / 10);
  return x;
}

int skipping_kernels(const Graph& graph, const CompileOptions& options = {}) {
  int count = 0;
  for (int number = explain(graph, options).kernels; number > 0; --number) {
    const std::string loops = explain_group(graph, number, options).kernel.loop_nest;
    count += loops.find("row_addresses") != std::string::npos ? 1 : 0;
  }
  return count;
}

/// Each instruction set skips zeros, and gives the bits of its dense loop on any number of threads.
void check_skipping(const Graph& graph, int kernels, const std::vector<TensorType>& inputs) {
  INFO(to_string(graph));
  for (CompileOptions options : every_isa()) {
    CAPTURE(static_cast<int>(options.isas[0]));
    REQUIRE(skipping_kernels(graph, options) == kernels);
    const CompiledModel model = compile(graph, options);
    Session skipping(model);
    options.knobs["unroll"] = 1;
    REQUIRE(skipping_kernels(graph, options) == 0);
    const CompiledModel other = compile(graph, options);
    CHECK(model.knobs == other.knobs);
    Session dense(other);
    for (const TensorType& type : inputs) {
      const Feed feed{{"x", rows_of_every_density(type)}};
      const Array expected = run_guarded(dense, feed)[0];
      for (const int threads : {1, 3}) {
        runtime::set_thread_count(threads);
        CHECK(same_bits(run_guarded(skipping, feed)[0], expected));
      }
      runtime::set_thread_count(0);
    }
  }
}

Graph layer_after(const std::function<Value(Value)>& activation, const Array& weights) {
  Graph g;
  const Value x = g.input("x", f32({"m", weights.shape()[0]}));
  g.output("y", matmul(activation(x), g.constant(weights)));
  return g;
}

Value rectified(Value x) { return relu(x); }

TEST_SUITE("schedules") {
  TEST_CASE("skipping zeros changes no bit, round every tile, panel and K block") {
    for (const auto& [depth, columns] : {std::pair(64, 96), {65, 113}, {200, 300}}) {
      const Graph g = layer_after(rectified, random_array(f32({depth, columns})));
      std::vector<TensorType> inputs;
      for (const int rows : {0, 1, 5, 6, 7, 500}) inputs.push_back(f32({rows, depth}));
      check_skipping(g, 1, inputs);
      check_against_reference(g, {{{"m", 13}}});
    }
  }

  TEST_CASE("rows that lie in memory, and padded windows, skip zeros too") {
    Graph g;
    const Value x = moveaxis(g.input("x", f32({"n", 9, 7, 1})), 3, 1);
    const auto weights = [&](const Shape& shape) { return g.constant(random_array(f32(shape))); };
    const Value first = relu(conv(x, weights({70, 1, 1, 1})));
    const Window window{.strides = {2, 2}, .pads = {1, 1, 1, 1}};
    const Value second = relu(conv(first, weights({100, 70, 3, 3}), std::nullopt, window));
    g.output("y", conv(second, weights({100, 100, 1, 1})) + second);
    check_skipping(g, 2, {f32({1, 9, 7, 1}), f32({5, 9, 7, 1})});
    check_against_reference(g, {{{"n", 2}}});
  }

  TEST_CASE("zero times an infinite weight is NaN, also in the weights of another model") {
    Array weights = random_array(f32({64, 96}));
    CompiledModel model = compile(layer_after(rectified, weights));
    for (const double special : {INFINITY, NAN}) {
      weights.set_number(63 * 96 + 95, special);
      model.weights = compile(layer_after(rectified, weights)).weights;
      const Array y = Session(model).run({{"x", Array(f32({2, 64}))}})[0];
      for (int64_t i = 0; i < y.size(); ++i) CHECK(std::isnan(y.number(i)) == (i % 96 == 95));
    }
  }

  TEST_CASE("weights that data chooses are the right ones after a rectifier") {
    Graph g;
    const Value all = g.constant(random_array(f32({3, 64, 96})));
    g.output("y", matmul(relu(g.input("x", f32({7, 64}))), gather(all, g.input("id", i64({})))));
    const Array x = random_array(f32({7, 64}));
    Graph last;
    const Value matrix = slice(last.constant(random_array(f32({3, 64, 96}))), 0, 2, 1);
    last.output("y", matmul(relu(last.input("x", x.type())), reshape(matrix, {64, 96})));
    CHECK(same_bits(run(g, {{"x", x}, {"id", Array(i64({}), {2})}})[0], run(last, {{"x", x}})[0]));
  }

  TEST_CASE("a NaN among the zeros is not skipped") {
    Array x(f32({2, 64}));
    x.set_number(64 + 40, NAN);
    for (const CompileOptions& options : every_isa()) {
      const Array y =
          run(layer_after(rectified, random_array(f32({64, 96}))), {{"x", x}}, options)[0];
      for (int64_t i = 0; i < y.size(); ++i) CHECK(std::isnan(y.number(i)) == (i >= 96));
    }
  }

  TEST_CASE("zeros are expected after any rectifier, and after what keeps them") {
    const auto skips = [](const std::function<Value(Value)>& activation) {
      return skipping_kernels(layer_after(activation, random_array(f32({64, 96})))) == 1;
    };
    CHECK(skips([](Value x) { return minimum(relu(x), scalar_like(x, 6)); }));
    CHECK(skips([](Value x) { return relu(x) * sigmoid(x); }));
    CHECK(skips([](Value x) { return where(less(scalar_like(x, 0), x), x, scalar_like(x, 0)); }));
    CHECK(skips([](Value x) { return slice(concat({relu(x), relu(-x)}, 1), 1, 32, 64); }));
    CHECK_FALSE(skips([](Value x) { return sigmoid(x); }));
    CHECK_FALSE(skips([](Value x) { return relu(x) + 1; }));
    CHECK_FALSE(skips([](Value x) { return relu(x) + x; }));
    CHECK_FALSE(skips([](Value x) { return slice(concat({relu(x), x}, 1), 1, 32, 64); }));
  }
}

}  // namespace
}  // namespace fusewright::test
