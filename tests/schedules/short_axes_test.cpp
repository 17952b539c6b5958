#include <regex>

#include <fusewright/fusion/fusion.h>

#include "support.h"

namespace fusewright::test {
namespace {

using Builder = std::function<Value(Graph&, Value)>;

Graph graph_of(const Shape& shape, const Builder& build) {
  Graph g;
  g.output("y", build(g, g.input("x", f32(shape))));
  return g;
}

/// Whether the kernel has vectors of eight lanes or more.
bool has_vectors(const Graph& g) {
  const std::string loops = apply_fusion(g, {}, Isa::avx2).operations.at(0).kernel.loop_nest;
  return std::regex_search(loops, std::regex(R"(vectorized \S+ in \[0, (7|15|31)\])"));
}

TEST_SUITE("schedules") {
  TEST_CASE("axes become one only where no operand tells them apart") {
    const auto with_operand = [](const Shape& shape) -> Builder {
      return [=](Graph& g, Value x) { return x * g.input("other", f32(shape)) + x; };
    };
    const std::vector<Builder> builders{
        with_operand({3}),
        with_operand({3, 1}),
        with_operand({3, 3}),
        with_operand({"n", 1, 1}),
        with_operand({"n", 1, 3}),
        [](Graph&, Value x) { return sigmoid(x); },
        [](Graph&, Value x) { return x - transpose(x, {0, 2, 1}); },
        [](Graph&, Value x) { return x - slice(x, 2, 0, 1); },
        [](Graph&, Value x) { return slice(x, 2, 0, 2); },
        [](Graph&, Value x) { return slice(x, 1, 0, 2); },
        [](Graph&, Value x) { return transpose(x, {1, 2, 0}); },
        [](Graph&, Value x) { return x - mean(x, {0}, true); },
        [](Graph&, Value x) { return x - mean(x, {1}, true); },
        [](Graph&, Value x) { return x - mean(x, {1, 2}, true); },
    };
    for (const Builder& build : builders) {
      const Graph g = graph_of({"n", 3, 3}, build);
      INFO(to_string(g));
      check_against_reference(g, {{{"n", 1}}, {{"n", 37}}});
    }
  }

  TEST_CASE("a map over rows of three fills its vectors") {
    CHECK(has_vectors(graph_of({50, 20, 3}, [](Graph&, Value x) { return sigmoid(x * x); })));
    CHECK(has_vectors(graph_of({50, 20, 3}, [](Graph&, Value x) { return sum(x * x, {0}); })));
  }

  TEST_CASE("rows that are shorter than a vector are right with one in each lane") {
    for (const int length : {2, 3, 7}) {
      check_against_reference(
          graph_of({"n", 3, length}, [](Graph&, Value x) { return softmax(x); }),
          {{{"n", 1}}, {{"n", 23}}});
    }
    const auto chain = [](Graph&, Value x) {
      for (int i = 0; i < 10; ++i) x = softmax(x);
      return x;
    };
    check_against_reference(graph_of({9, 5, 2}, chain));
  }

  TEST_CASE("a transpose is right round every tile, whatever else its kernel reads and stores") {
    const auto build = [](Graph& g, Value x) {
      const Value turned = transpose(x, {2, 1, 0});
      const Value other = transpose(g.input("other", f16({"m", 2, "n"})), {2, 1, 0});
      g.output("sum", turned + cast(other, DType::f32));
      return turned * g.input("plain", f32({"n", 2, "m"}));
    };
    std::vector<Dim::Bindings> sizes;
    for (const auto& [m, n] : {std::pair(1, 1), {15, 40}, {16, 16}, {40, 15}, {17, 33}, {130, 150}})
      sizes.push_back({{"m", m}, {"n", n}});
    check_against_reference(graph_of({"m", 2, "n"}, build), sizes, every_isa());
  }

  TEST_CASE("a transpose with one fixed extent below a vector has no variant for whole tiles") {
    const auto turn = [](Graph& g, Value x) { return transpose(x + g.input("bias", f32({5, 1}))); };
    check_against_reference(graph_of({5, "n"}, turn), {{{"n", 1}}, {{"n", 40}}});
  }

  TEST_CASE("the planes of a picture are interleaved at any size") {
    const auto to_pixels = [](Graph&, Value x) { return transpose(x, {0, 2, 1}); };
    check_against_reference(graph_of({2, 3, "n"}, to_pixels), {{{"n", 5}}, {{"n", 20001}}});
    check_against_reference(graph_of({2, 4, 5463}, to_pixels));
  }

  TEST_CASE("parts of an element or two are joined in vectors across their rows") {
    const auto boxes = [](Graph&, Value x) {
      return concat({sigmoid(slice(x, 2, 0, 2)), exp(slice(x, 2, 3, 1)), slice(x, 2, 2, 1)}, 2);
    };
    CHECK(has_vectors(graph_of({2, 50, 4}, boxes)));
    check_against_reference(graph_of({2, "n", 4}, boxes), {{{"n", 1}}, {{"n", 4111}}});
  }

  TEST_CASE("a join of transposed parts is right along each axis") {
    for (const int axis : {0, 1, 2}) {
      const auto join = [&](Graph& g, Value x) {
        return concat({transpose(x, {2, 0, 1}), g.input("plain", f32({9, "n", 5}))}, axis);
      };
      check_against_reference(graph_of({"n", 5, 9}, join), {{{"n", 1}}, {{"n", 700}}});
    }
  }

  TEST_CASE("a join leaves the transposes of large parts to their own kernels") {
    const auto kernels = [](const Dim& channels) {
      const auto join = [&](Graph& g, Value x) {
        return concat({transpose(x), g.input("plain", f32({5, channels}))}, 0);
      };
      return explain(graph_of({channels, 6400}, join), {}).groups.size();
    };
    CHECK(kernels(85) == 2);
    CHECK(kernels(4) == 1);
  }

  TEST_CASE("a reduction of columns is right round every strip and group of rows") {
    const Graph g = graph_of({2, "m", "n"}, [](Graph&, Value x) { return mean(x, {1}, true); });
    check_against_reference(
        g, {{{"m", 1}, {"n", 1}}, {{"m", 14}, {"n", 33}}, {{"m", 5}, {"n", 9001}}}, every_isa());
  }

  TEST_CASE("a batch of products with one row is right where its rhs lies") {
    const auto product = [](Graph& g, Value x) {
      return relu(matmul(x, g.input("rhs", f32({"batch", "k", "n"}))));
    };
    check_against_reference(
        graph_of({"batch", 1, "k"}, product),
        {{{"batch", 3}, {"k", 70}, {"n", 45}}, {{"batch", 1}, {"k", 0}, {"n", 5}}});
  }
}

}  // namespace
}  // namespace fusewright::test
