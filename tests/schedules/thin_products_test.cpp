// Products of few rows, which read an rhs that is no constant where it lies.
#include <cmath>

#include <fusewright/fusion/fusion.h>
#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

Value times_transposed(Value x, const std::string& name, const Dim& columns) {
  return matmul(x, transpose(x.graph().input(name, {x.dtype(), {columns, x.shape().back()}})));
}

bool has_dot_products(const Dim& rows, int depth, int columns) {
  Graph g;
  g.output("y", times_transposed(g.input("x", f32({rows, depth})), "w", columns));
  const std::string loops = apply_fusion(g, {}, Isa::avx2).operations.at(0).kernel.loop_nest;
  return loops.find("partial_sums") != std::string::npos;
}

TEST_SUITE("schedules") {
  TEST_CASE("few rows are right against a large rhs that is streamed") {
    Graph g;
    const Value a = g.input("a", f32({"m", "k"}));
    g.output("y", relu(matmul(a, g.input("b", f32({"k", "n"}))) + g.input("bias", f32({"n"}))));
    check_against_reference(g,
                            {{{"m", 1}, {"k", 256}, {"n", 2100}},
                             {{"m", 9}, {"k", 2049}, {"n", 257}},
                             {{"m", 2}, {"k", 264}, {"n", 2048}},
                             {{"m", 3}, {"k", 263}, {"n", 4111}},
                             {{"m", 64}, {"k", 527}, {"n", 1030}}},
                            every_isa());
    Graph narrow;
    narrow.output("y",
                  matmul(narrow.input("a", f16({2, 3, 520})), narrow.input("b", f16({520, 1100}))));
    check_against_reference(narrow);
  }

  TEST_CASE("a transposed rhs is read in place by as many rows as its depth repays") {
    CHECK(has_dot_products(16, 512, 100));
    CHECK_FALSE(has_dot_products(17, 512, 100));
    CHECK(has_dot_products(4, 64, 100));
    CHECK_FALSE(has_dot_products(5, 64, 100));
  }

  TEST_CASE("dot products are right round every tile, group and step") {
    std::vector<Dim::Bindings> sizes;
    for (const int rows : {0, 1, 2, 3, 5, 6, 7, 16, 17})
      sizes.push_back({{"m", rows}, {"n", 7 * rows + 1}});
    Graph g;
    const Value x = g.input("x", f32({"m", 259}));
    g.output("y", relu(times_transposed(x * x, "w", "n") + g.input("bias", f32({"n"}))));
    check_against_reference(g, sizes, every_isa());
    for (const int rows : {1, 2, 3, 6}) {
      Graph batch;
      const Value lhs = batch.input("lhs", f16({3, rows, 100}));
      batch.output("y", matmul(lhs, transpose(batch.input("rhs", f16({3, 67, 100})), {0, 2, 1})));
      check_against_reference(batch);
    }
  }

  TEST_CASE("dot products of one lhs share an epilogue") {
    Graph g;
    const Value x = g.input("x", f32({2, "m", 288}));
    g.output("y", sigmoid(times_transposed(x, "gate", 70)) * times_transposed(x, "up", 70));
    CHECK(explain(g, {}).groups.size() == 1);
    check_against_reference(g, {{{"m", 1}}, {{"m", 5}}, {{"m", 9}}});
  }

  TEST_CASE("convolutions are right with filters that are no constant") {
    Graph g;
    const auto layer = [&](Value x, int filters, int rows, int columns, int64_t stride) {
      const Shape shape{filters, x.shape()[1], rows, columns};
      const Value weights = g.input(fmt::format("w{}", filters), f32(shape));
      return conv(x, weights, std::nullopt, {.strides = {stride, stride}});
    };
    const Value x = layer(g.input("x", f32({"n", 5, 4, 6})), 67, 3, 2, 1);
    g.output("y", layer(relu(layer(x, 50, 1, 1, 2)), 19, 1, 3, 1));
    check_against_reference(g, {{{"n", 1}}, {{"n", 9}}}, every_isa());
  }

  TEST_CASE("an infinity at the ragged end of the depth is counted once") {
    constexpr int depth = 515;
    constexpr int columns = 1030;
    for (const bool transposed : {false, true}) {
      const Array lhs(f32({2, depth}), std::vector<double>(2 * size_t{depth}, 1));
      Array rhs(transposed ? f32({columns, depth}) : f32({depth, columns}));
      for (int n = 0; n < columns; ++n) {
        const int k = depth - 1 - n % 20;
        rhs.set_number(transposed ? n * depth + k : k * columns + n, n % 3 == 0 ? INFINITY : n);
      }
      const Array got = compute_with(
          [&](const auto& x) { return matmul(x[0], transposed ? transpose(x[1]) : x[1]); },
          {lhs, rhs});
      for (int n = 0; n < columns; ++n) REQUIRE(got.number(n) == (n % 3 == 0 ? INFINITY : n));
    }
  }
}

}  // namespace
}  // namespace fusewright::test
