#include <cmath>
#include <limits>

#include <fusewright/dsl/analysis/symbolic.h>
#include <fusewright/dsl/lower.h>

#include "support.h"

namespace fusewright::test {
namespace {

TEST_SUITE("dsl") {
  TEST_CASE("shapes are derived from algorithms") {
    Graph g;
    const Value x = g.input("x", f32({"batch", "seq", 12}));
    CHECK(matmul(x, g.input("w", f32({12, 5}))).type() == f32({"batch", "seq", 5}));
    CHECK(reshape(x, {-1, 4}).shape() == Shape{3 * Dim("batch") * "seq", 4});
    CHECK(concat({x, x}, 1).shape() == Shape{"batch", 2 * Dim("seq"), 12});
    CHECK(sum(x, {0, -1}, true).shape() == Shape{1, "seq", 1});
    CHECK(gather(x, g.input("ids", i32({2, 3})), 1).shape() == Shape{"batch", 2, 3, 12});
    CHECK(less(x, x).dtype() == DType::boolean);
    CHECK(split(x, 2, {5, 7})[1].shape() == Shape{"batch", "seq", 7});
    CHECK((g.input("none", f32({0})) + g.input("one", f32({1}))).shape() == Shape{0});
  }

  TEST_CASE("access maps are derived from algorithms") {
    Graph g(Graph::Level::mid);
    const Value x = g.input("x", f32({4, 6}));
    const auto map = [](Value value) { return to_string(value.node().access); };
    CHECK(map(x * x) == "elementwise: #0[i0, i1] #1[i0, i1]");
    CHECK(map(transpose(x)) == "reindex: #0[i1, i0]");
    CHECK(map(reshape(x, {24})) == "reindex: #0[f(i0), f(i0)]");
    CHECK(map(amax(x, {1})) == "reduction: #0[i0, max]");
    CHECK(map(matmul(x, transpose(x))) == "contraction: #0[i0, sum] #1[sum, i1]");
    CHECK(map(gather(x, g.input("ids", i64({3})))) == "gather: #0[data(i0), i1] #1[i0]");
    CHECK(concat({x, x}, 0).node().access.family == Family::join);
  }

  TEST_CASE("a mistake names the node, what was expected and what was found") {
    Graph g;
    const Value x = g.input("x", f32({2, 3}));
    const Value y = g.input("y", f32({4}));
    const Value n = g.input("n", i32({3}));
    g.name_next("blk0");
    CHECK(error_of([&] { x + y; }) == R"(add "blk0": shapes [2, 3] and [4] do not broadcast)");
    CHECK(error_of([&] { x* n; }) ==
          R"(multiply "blk0": "x" is f32 but "n" is i32; add a cast of "n" to f32)");
    CHECK(error_of([&] { matmul(x, x); }) == R"(matmul "blk0": cannot multiply [2, 3] by [2, 3])");
    CHECK_CONTAINS(error_of([&] { reshape(x, {4, -1}); }), "cannot reshape [2, 3] to [4, -1]");
    CHECK_CONTAINS(error_of([&] { slice(x, 1, 2, 2); }), "do not fit axis 1");
    CHECK_CONTAINS(error_of([&] { softmax(x, 2); }), "axis 2 is out of range");
    CHECK_CONTAINS(error_of([&] { exp(n); }), "takes a floating-point type, not i32");
    CHECK_CONTAINS(error_of([&] { n * 0.5; }), "0.5 is no value of type i32");
    CHECK_CONTAINS(error_of([&] { g.apply(find_op("relu"), {x, x}); }), "takes 1 operand");
    CHECK_CONTAINS(error_of([&] { g.apply(find_op("softmax"), {x}, {{"dim", 1}}); }),
                   R"(the attributes are ["axis", )");
    CHECK_CONTAINS(error_of([&] { find_op("rleu"); }), "relu");
    CHECK_CONTAINS(error_of([&] { Graph().output("y", x); }), "another graph");
  }

  TEST_CASE("any number converts to any integer type") {
    const double infinity = std::numeric_limits<double>::infinity();
    const std::vector<double> values{-2.9, 257, infinity, -1e30, std::nan("")};
    CHECK(Array({DType::u8, {5}}, values).numbers() == std::vector<double>{254, 1, 255, 0, 0});
    CHECK(Array({DType::i8, {5}}, values).numbers() == std::vector<double>{-2, 1, 127, -128, 0});
    CHECK(Array({DType::u64, {}}, {0x1.8p63}).number(0) == 0x1.8p63);
    CHECK(Array({DType::f16, {5}}, values).integer(2) == INT64_MAX);
    CHECK(Array({DType::f32, {5}}, values).integer(3) == INT64_MIN);
  }

  TEST_CASE("lowering makes broadcasts explicit, and drops dead and duplicate nodes") {
    Graph g;
    const Value x = g.input("x", f32({"n", 3}));
    const Value b = g.input("b", f32({3}));
    exp(x);
    g.name_next("shift");
    const Value first = x + b;
    const Value second = x + b;
    g.name_next("square");
    g.output("y", first * second);
    CHECK(to_string(lower(g)) == R"(%0 = input "x" : f32[n, 3]
%1 = input "b" : f32[3]
%2 = broadcast_to "shift" (%1, shape=[n, 3]) : f32[n, 3]
%3 = add "shift" (%0, %2) : f32[n, 3]
%4 = multiply "square" (%3, %3) : f32[n, 3]
output "y" = %4
)");
  }

  TEST_CASE("any integer op folds over dims") {
    Graph g;
    const Value shape = g.input("shape", i64({3}));
    const Value other = g.input("other", i64({3}));
    const Elements dims{"batch", "seq", 12};
    const auto fold = [](Value value, const std::vector<Elements>& operands) {
      const auto results = evaluate_symbolically(value.node(), operands);
      return results ? results->at(0) : Elements{"unknown"};
    };
    CHECK(fold(shape * other, {dims, {2, -1, 3}}) == Elements{2 * Dim("batch"), -Dim("seq"), 36});
    CHECK(fold(shape / other, {{4 * Dim("n"), -7, 7}, {2, 2, -2}}) ==
          Elements{2 * Dim("n"), -3, -3});
    CHECK(fold(gather(shape, other), {dims, {-1, 0, 1}}) == Elements{12, "batch", "seq"});
    CHECK(fold(extents(g, {broadcast(Dim("a"), "b")}), {}) == Elements{broadcast(Dim("a"), "b")});
    CHECK(fold(prod(shape), {dims}) == Elements{12 * Dim("batch") * "seq"});
    CHECK(fold(equal(shape, other), {dims, {-1, -1, 12}}) == Elements{0, 0, 1});
    CHECK(fold(split(shape, 0, {2, 1})[0], {dims}) == Elements{"batch", "seq"});
    CHECK(substitute(fold(less(shape, other), {dims, {5, 5, 5}}), {{"batch", 4}, {"seq", 5}}) ==
          Elements{1, 0, 0});
    CHECK(fold(gather(shape, other), {dims, {0, 1, 3}}) == Elements{"unknown"});
  }
}

}  // namespace
}  // namespace fusewright::test
