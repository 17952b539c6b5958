// Values worked out by hand, for what ONNX's cases and ONNX Runtime leave open.
#include <cmath>
#include <limits>

#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

constexpr double inf = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();
using Values = std::vector<Value>;

TEST_SUITE("ops") {
  TEST_CASE("a convolution pads once, and adds its bias along the channels") {
    const auto y = compute_with(
        [](const Values& v) {
          return conv(v[0], v[1], v[2], {.dilations = {2}, .auto_pad = "SAME_UPPER"});
        },
        {{f32({1, 1, 2}), {1, 2}}, {f32({2, 1, 2}), {1, 10, 100, 1000}}, {f32({2}), {0.5, -0.5}}});
    check_values(y, {20.5, 1.5, 1999.5, 99.5});
  }

  TEST_CASE("padding never wins a max pool, and NaN does") {
    const auto pool = [](const Values& v) { return max_pool(v[0], {2}, {{2}, {}, {1, 0}}, true); };
    check_values(compute_with(pool, {{f32({1, 1, 4}), {-3, nan, -1, -inf}}}), {-3, nan, -inf});
    check_values(compute_with(pool, {{i8({1, 1, 4}), {-3, -9, -8, -127}}}), {-3, -8, -127});
  }

  TEST_CASE("an average counts padding if asked, but never the overhang") {
    const auto pool = [](bool count_pads) {
      return compute_with(
          [=](const Values& v) {
            return average_pool(v[0], {2}, {{2}, {}, {1, 0}}, true, count_pads);
          },
          {{f32({1, 1, 4}), {2, 4, 6, 8}}});
    };
    check_values(pool(true), {1, 5, 8});
    check_values(pool(false), {2, 5, 8});
  }

  TEST_CASE("activations have their limits at the infinities, and keep NaN") {
    const std::map<std::string, Numbers> limits{
        {"swish", {0, inf}},   {"mish", {0, inf}},       {"softplus", {0, inf}},
        {"softsign", {-1, 1}}, {"elu", {-1, inf}},       {"hard_swish", {0, inf}},
        {"expm1", {-1, inf}},  {"hard_sigmoid", {0, 1}}, {"floor", {-inf, inf}},
        {"sign", {-1, 1}},     {"log1p", {nan, inf}},    {"round", {-inf, inf}}};
    for (const auto& [op, ends] : limits) {
      INFO(op);
      const auto build = [&](const Values& v) { return call(op, v); };
      check_values(compute_with(build, {{f32({3}), {-inf, inf, nan}}}), {ends[0], ends[1], nan});
    }
  }

  TEST_CASE("sorting is stable, and puts NaN above everything") {
    const std::vector<Array> x{{f32({6}), {2, nan, -inf, 2, inf, 1}}};
    check_values(compute_with([](const Values& v) { return sort(v[0]).positions; }, x),
                 {2, 5, 0, 3, 4, 1});
    check_values(compute_with([](const Values& v) { return top_k(v[0], 4).positions; }, x),
                 {1, 4, 0, 3});
    check_values(compute_with([](const Values& v) { return argmin(v[0], 0); }, x), {1});
  }

  TEST_CASE("sorts compile on both sides of the length up to which they count ranks") {
    for (const int length : {2, 19, 128, 129}) {
      Graph g;
      const Value x = floor(g.input("x", f32({"n", length, 3})) * 8);
      const auto [values, positions] = sort(x, 1, length % 2 == 0);
      g.output("values", values);
      g.output("positions", positions);
      check_against_reference(g, {{{"n", 40}}, {{"n", 0}}});
    }
  }

  TEST_CASE("a sort or a top-k has no ids to check, and no limit that its operand has not") {
    for (const int length : {128, 3000}) {
      Graph g;
      const Value x = g.input("x", f32({1, length, 384, 384}));
      g.output("sorted", sort(x, 1).values);
      for (const int k : {3, 20}) g.output(fmt::format("top{}", k), top_k(x, k, 1).values);
      const CompiledModel model = compile(g);
      const runtime::Program& program = model.program();
      CHECK(std::ranges::count(program[program.steps], runtime::Step::check,
                               &runtime::Step::kind) == 0);
    }
  }

  TEST_CASE("what pairs leave over is padded, whether or not it is empty") {
    Graph g;
    const Dim w = "w";
    const Value rest = slice(g.input("x", f32({3, w})), 1, w / 2 * 2, w - w / 2 * 2);
    g.output("y", pad(rest, {.before = {0, 2}, .after = {0, 9}}, scalar_like(rest, 5)));
    check_against_reference(g, {{{"w", 0}}, {{"w", 4}}, {{"w", 7}}});
  }

  TEST_CASE("an empty bag gives zeros, and bad offsets are refused") {
    const auto pooled = [](const char* mode, const Numbers& offsets) {
      return compute_with(
          [=](const Values& v) { return embedding_bag(v[0], v[1], v[2], mode); },
          {{f32({3, 1}), {-1, -2, -6}}, {i64({3}), {0, 2, 1}}, {i64({4}), offsets}});
    };
    check_values(pooled("sum", {0, 0, 2, 3}), {0, -7, -2, 0});
    check_values(pooled("mean", {0, 0, 2, 3}), {0, -3.5, -2, 0});
    check_values(pooled("max", {0, 0, 2, 3}), {0, -1, -2, 0});
    CHECK_CONTAINS(error_of([&] { pooled("sum", {0, 2, 1, 3}); }), "offset 1 at position [2]");
    CHECK_CONTAINS(error_of([&] { pooled("sum", {0, 1, 2, 4}); }), "offset 4 at position [3]");
  }

  TEST_CASE("bags join a gather-concat") {
    Graph g;
    const Value ids = g.input("ids", i64({"count"}));
    const Value offsets = g.input("offsets", i64({"batch"}));
    const auto table = [&](int width) { return g.constant(random_array(f32({9, width}))); };
    g.output("y", concat({embedding_bag(table(19), ids, offsets),
                          gather(table(4), g.input("one", i32({"batch"}))),
                          embedding_bag(table(32), ids, offsets, "mean")},
                         1));
    CHECK(explain(g).kernels == 1);
    check_against_reference(g, {{{"count", 0}, {"batch", 2}}, {{"count", 2000}, {"batch", 700}}});
  }

  TEST_CASE("a query that sees no key gives zeros") {
    const auto y = compute_with(
        [](const Values& v) { return attention(v[0], v[0], v[1], v[2]); },
        {Array(f32({1, 1, 2, 1})), {f32({1, 1, 2, 1}), {4, 8}}, {boolean({2, 2}), {1, 1, 0, 0}}});
    check_values(y, {6, 0});
  }

  TEST_CASE("integer powers are exact") {
    const auto y = compute_with([](const Values& v) { return pow(v[0], v[1]) - v[2]; },
                                {{i64({5}), {3, -1, 2, 0, 1}},
                                 {i64({5}), {39, -101, -1, 0, 1e12}},
                                 {i64({5}), {4052555153018976256.0, 0, 0, 0, 0}}});
    check_values(y, {11, -1, 0, 1, 1});
  }

  TEST_CASE("settings that do not fit are named") {
    Graph g;
    const Value x = g.input("x", f32({1, 4, 5}));
    CHECK_CONTAINS(error_of([&] { conv(x, g.input("a", f32({2, 3, 1}))); }),
                   "do not fit 4 channels");
    CHECK_CONTAINS(error_of([&] { max_pool(x, {6}); }),
                   "spans 6 does not fit a padded extent of 5");
    CHECK_CONTAINS(error_of([&] { max_pool(x, {2}, {{0}}); }), "strides is [0]");
    CHECK_CONTAINS(error_of([&] { conv(x, g.input("b", f32({2, 4, 1})), g.input("c", f32({5}))); }),
                   R"("c" is [5] but there are 2 channels)");
    CHECK_CONTAINS(error_of([&] { top_k(x, 6); }), "k is 6");
    CHECK_CONTAINS(error_of([&] { einsum("abc->ad", {x}); }), "no operand has");
  }
}

}  // namespace
}  // namespace fusewright::test
