#include <fusewright/dsl/lower.h>

#include <fusewright/dsl/control.h>
#include <fusewright/dsl/verify.h>
#include <fusewright/ops/nn.h>

#include "support.h"

namespace fusewright::test {
namespace {

/// The ops of the lowered graph that gives `value`, in order.
std::string lowered_ops(Value value) {
  value.graph().output("y", value);
  const Graph lowered = lower(value.graph());
  verify_lowered(lowered);
  CHECK(lowered.outputs()[0].value.type() == value.type());
  std::vector<std::string> ops;
  for (const Node& node : lowered.nodes()) {
    if (node.op != nullptr) ops.push_back(node.op->name);
  }
  return fmt::to_string(fmt::join(ops, " "));
}

TEST_SUITE("dsl") {
  TEST_CASE("a convolution lowers to a pad, an unpadded one and a bias, which fuse again") {
    Graph g;
    const Value y = conv(g.input("x", f32({"n", 3, 9, 9})), g.input("w", f32({4, 3, 3, 3})),
                         g.input("b", f32({4})), {.strides = {2, 1}, .pads = {1, 0, 2, 1}});
    CHECK(y.shape() == Shape{"n", 4, 5, 8});
    CHECK(lowered_ops(y) == "pad unpadded_conv reshape broadcast_to add");
    CHECK(explain(g).kernels == 1);
  }

  TEST_CASE("without padding there is no pad") {
    Graph g;
    CHECK(lowered_ops(conv(g.input("x", f16({1, 3, 9})), g.input("w", f16({4, 3, 3})))) ==
          "unpadded_conv");
  }

  TEST_CASE("max pooling lowers to a reduction over windows, in one kernel") {
    Graph g;
    const Value y = max_pool(g.input("x", i8({1, 2, 8})), {3}, {.strides = {2}}, true);
    CHECK(y.type() == i8({1, 2, 4}));
    CHECK(lowered_ops(y) == "pad sliding_windows amax");
    CHECK(explain(g).kernels == 1);
  }

  TEST_CASE("relu lowers to a maximum in its own type") {
    Graph g;
    CHECK(lowered_ops(relu(g.input("x", i64({"n"})))) == "broadcast_to maximum");
  }

  TEST_CASE("each use keeps its own broadcast, and duplicates still merge through them") {
    Graph g;
    const Value x = g.input("x", f32({"n", 3}));
    const Value b = g.input("b", f32({3}));
    CHECK(lowered_ops(relu(x + b) * relu(x + b) - b) ==
          "broadcast_to add broadcast_to maximum multiply broadcast_to subtract");
  }

  TEST_CASE("the verifier rejects whatever is implicit") {
    const auto complaint = [](const std::function<Value(Value, Value)>& build) {
      Graph g;
      const Value x = g.input("x", f32({2, 3}));
      g.output("y", build(x, g.input("b", f32({3}))));
      return error_of([&] { verify_lowered(g); });
    };
    CHECK(complaint([](Value x, Value) { return x + x; }) == "no error");
    CHECK(complaint([](Value x, Value b) { return x + b; }) ==
          R"(add "add_2" on f32[2, 3], f32[3] is not mid-level: it lowers to broadcast_to, )"
          "broadcast_to, add");
    CHECK_CONTAINS(complaint([](Value x, Value b) { return matmul(x, b); }), "batch_matmul");
    CHECK_CONTAINS(complaint([](Value x, Value) { return broadcast_to(x, {"k", 2, 3}); }),
                   R"("k" is no extent of any input)");
    CHECK_CONTAINS(complaint([](Value x, Value) {
                     const Value total = sum(x);
                     return branch(
                         less(total, total), [&] { return Values{x}; },
                         [&] { return Values{relu(x)}; })[0];
                   }),
                   "relu");
  }

  TEST_CASE("can_lower answers for one op") {
    CHECK(can_lower("conv"));
    CHECK(!can_lower("frobnicate"));
    CHECK(can_lower("conv", {f32({1, 4, 9}), f32({6, 2, 3})}, {{"group", 2}}));
    CHECK(!can_lower("conv", {f32({1, 4, 9}), f32({6, 2, 3})}));
    CHECK(!can_lower("add", {f32({3}), i32({3})}));
  }

  TEST_CASE("strided layers that reach one extent by two routes agree on it") {
    Graph g;
    const Value x = g.input("x", f32({1, 1, "h"}));
    const Value twice = max_pool(max_pool(x, {3}, {{2}, {}, {1, 1}}), {1}, {{2}});
    CHECK(twice.shape() == max_pool(x, {5}, {{4}, {}, {}, "SAME_UPPER"}).shape());
  }
}

}  // namespace
}  // namespace fusewright::test
