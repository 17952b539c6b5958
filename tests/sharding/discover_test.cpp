#include <algorithm>

#include <fusewright/sharding/discover.h>

#include "support.h"

using namespace fusewright;
using namespace fusewright::sharding;
using namespace fusewright::test;

namespace {

std::string text_of(const std::vector<Strategy>& strategies) {
  return fmt::format("{}", fmt::join(strategies, "; "));
}

bool has(const std::vector<Strategy>& strategies, const std::string& wanted) {
  return std::ranges::count(strategies, wanted, [](const Strategy& s) { return to_string(s); }) > 0;
}

}  // namespace

TEST_SUITE_BEGIN("sharding");

TEST_CASE("the last ranks get less or nothing") {
  const Array x(i64({2, 6}), {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  check_values(shard_of(x, 1, 4, 1), {2, 3, 8, 9});
  CHECK(shard_of(x, 1, 4, 3).shape() == Shape{2, 0});
  check_values(shard_of(x, 0, 3, 1), {6, 7, 8, 9, 10, 11});
  CHECK(local_shape({5, 7}, shard(1), 3, 2) == Shape{5, 1});
}

TEST_CASE("ReLU keeps a maximum, and does not keep a sum") {
  CHECK(text_of(discover_strategies("relu", {{4, 6}}).valid) ==
        "R -> R; S(0) -> S(0); S(1) -> S(1); P(max) -> P(max); P(min) -> P(min)");
}

TEST_CASE("a product is partial along its depth") {
  const Discovery found = discover_strategies("torch.matmul", {{4, 5}, {5, 6}});
  CHECK(found.use.output == Shape{4, 6});
  for (const char* valid :
       {"S(1), S(0) -> P(sum)", "S(0), R -> S(0)", "R, S(1) -> S(1)", "P(sum), R -> P(sum)"}) {
    CHECK(has(found.valid, valid));
  }
  CHECK_FALSE(has(found.valid, "P(sum), P(sum) -> P(sum)"));
}

TEST_CASE("a mean of means needs even shards") {
  const Discovery found = discover_strategies("mean", {{6, 5}}, {{"dim", 0}});
  CHECK_FALSE(has(found.valid, "S(0) -> P(avg)"));
  CHECK(found.even_only.at({{shard(0)}, {Placement::avg}}) == std::vector{2, 3});
}

TEST_CASE("a sweep tells what always holds from what depends on the dim") {
  const KwargsSweep sweep = discover_strategies_with_kwargs_sweep("sum", {{4, 6}});
  CHECK(text_of(sweep.always) == "R -> R; P(sum) -> P(sum); P(avg) -> P(avg)");
  const auto where = [&](const Shape& dim, int64_t keepdim) {
    const auto found = std::ranges::find_if(sweep.dependent, [&](const Discovery& each) {
      return each.use.attrs.at("dim") == Attr(dim) && each.use.attrs.at("keepdim") == Attr(keepdim);
    });
    REQUIRE(found != sweep.dependent.end());
    return text_of(found->valid);
  };
  CHECK(where({0}, 0) == "S(0) -> P(sum); S(1) -> S(0)");
  CHECK(where({0}, 1) == "S(0) -> P(sum); S(1) -> S(1)");
  CHECK(where({0, 1}, 0) == "S(0) -> P(sum); S(1) -> P(sum)");
}

TEST_CASE("any function can be tested") {
  const auto running_total = [](std::span<const Array> operands, const Attrs&) {
    const Array& x = operands[0];
    Array y(x.type());
    for (int64_t i = 0; i < x.size(); ++i) {
      y.set_number(i, x.number(i) + (i % x.shape()[1].value() == 0 ? 0 : y.number(i - 1)));
    }
    return y;
  };
  CHECK(text_of(discover_strategies({running_total, {"running_total"}}, {{5, 4}}).valid) ==
        "R -> R; S(0) -> S(0); P(sum) -> P(sum); P(avg) -> P(avg)");
}

TEST_CASE("what cannot be simulated is refused") {
  CHECK_CONTAINS(error_of([] { discover_strategies("matmul", {{4, 5}, {6, 7}}); }),
                 "cannot multiply");
  CHECK_CONTAINS(error_of([] { discover_strategies("relu", {{1 << 20, 1 << 10}}); }), "too large");
  CHECK_CONTAINS(error_of([] { discover_strategies("sum", {{4}}, {{"axis", 0}}); }), "axis");
}

TEST_CASE("the cross product") {
  const auto along = [](int axis) {
    return [axis](const std::vector<Value>& x) { return cross(x[0], x[1], axis); };
  };
  const Array a(f32({2, 3}), {1, 0, 0, 1, 2, 3});
  check_values(compute_with(along(-1), {a, Array(f32({2, 3}), {0, 1, 0, 4, 5, 6})}),
               {0, 0, 1, -3, 6, -3});
  check_values(
      compute_with(along(0), {Array(f32({3, 1}), {1, 2, 3}), Array(f32({3, 1}), {4, 5, 6})}),
      {-3, 6, -3});
}

TEST_SUITE_END();
