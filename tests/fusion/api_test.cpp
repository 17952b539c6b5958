#include <algorithm>

#include <fusewright/dsl/reference/reference.h>
#include <fusewright/fusion/fusion.h>
#include <fusewright/generators/checking/sample_inputs.h>

#include "check.h"

namespace fusewright::test {
namespace {

using Names = std::vector<std::string>;
using Variable = FusionIr::Variable;

/// Adds the node that `build` makes under `name`.
Value named(Graph& g, const char* name, const std::function<Value()>& build) {
  g.name_next(name);
  return build();
}

/// dense, bias and log are one kernel; then second.
Graph two_layers() {
  Graph g;
  Value x = g.input("x", f32({"n", 32}));
  x = named(g, "dense", [&] { return matmul(x, weights(g, {32, 64})); });
  x = named(g, "bias", [&] { return x + 50; });
  x = named(g, "log", [&] { return log(x); });
  g.output("y", named(g, "second", [&] { return matmul(x, weights(g, {64, 4})); }));
  return g;
}

void check_same_values(const Graph& fused, const Graph& graph) {
  const Feed feed = sample_inputs(graph, {}, {});
  const Array expected = evaluate_reference(graph, feed)[0];
  CHECK(difference(run(fused, feed)[0], expected, reference_tolerance(expected)).value_or("") ==
        "");
}

// Only for graphs that name a node so.
const bool registered =
    register_pattern({"test-favourite",
                      [](const Group& group) {
                        return std::ranges::count(group.nodes, "favourite", &Node::name) > 0;
                      },
                      45});

TEST_SUITE("fusion") {
  TEST_CASE("apply_fusion gives the graph, the operations, the counts and the rejections") {
    const Graph g = two_layers();
    const std::string before = to_string(g);
    const FusionResult result = apply_fusion(g);
    CHECK(to_string(g) == before);
    CHECK(to_string(result.graph) == to_string(apply_fusion(g).graph));
    CHECK(result.ops_before == 4);
    CHECK(result.ops_after == 2);
    REQUIRE(result.rejected.size() == 1);
    CHECK(result.rejected[0].nodes == Names{"log", "second"});
    CHECK_CONTAINS(to_string(result.graph), R"(batch_matmul "second")");
    check_same_values(result.graph, g);

    REQUIRE(result.operations.size() == 1);
    const FusedOperation& fused = result.operations[0];
    CHECK(fused.pattern == "contraction");
    CHECK(fused.constituents == Names{"dense", "bias", "log"});
    CHECK(fused.score > 50);
    CHECK(fused.ir.dataflow() == std::vector<std::pair<int, int>>{{0, 2}, {1, 2}, {2, 3}});
    CHECK(fused.ir.variables.back().location == Variable::output);
    CHECK(fused.ir.variables.back().type == f32({"n", 64}));
    // A tile of accumulators, by the knobs of the real schedule.
    const Knobs& knobs = fused.kernel.knobs;
    CHECK(fused.ir.memory.register_bytes ==
          knobs.at("tile_rows")[0] * knobs.at("tile_panels")[0] * 64);
    CHECK_CONTAINS(fused.kernel.loop_nest, "vectorized");
  }

  TEST_CASE("a value that a schedule keeps is a temporary") {
    Graph g;
    g.output("y", softmax(tanh(g.input("x", f32({4096, 512})))));
    const FusionIr ir = apply_fusion(g).operations.at(0).ir;
    CHECK(ir.memory.scratch_bytes >= 2 * 512 * 4);
    CHECK(ir.compute.blocks == 4096 * 512 / (1 << 14));
    CHECK(!ir.compute.atomics);
    CHECK(std::ranges::count(ir.variables, Variable::temporary, &Variable::location) == 1);
  }

  TEST_CASE("attention holds one head at a time, and never its whole scores") {
    const auto scratch_for = [](int heads) {
      Graph g;
      const Value x = g.input("x", f32({2, heads, 512, 16}));
      g.output("y", matmul(softmax(matmul(x, moveaxis(x, 2, 3))), x));
      const FusedOperation fused = apply_fusion(g).operations.at(0);
      CHECK(fused.pattern == "attention");
      return fused.ir.memory.scratch_bytes;
    };
    CHECK(scratch_for(12) == scratch_for(1));
    CHECK(scratch_for(1) < 512 * 512 * 4 / 4);
  }

  TEST_CASE("fuse_operations fuses what it is told to, and the choice survives compiling") {
    const Graph g = two_layers();
    const FusionResult result = fuse_operations(g, {"log", "second"}, "contraction");
    CHECK(result.rejected.empty());
    CHECK(result.operations.at(0).constituents == Names{"log", "second"});
    CHECK(result.ops_after == 3);
    const FusionReport report = explain(result.graph, {.dims = {{"n", 3}}});
    CHECK(report.kernels == 2);
    CHECK(report.groups[1].nodes == Names{"log", "second"});
    check_same_values(result.graph, g);
    CHECK(fuse_operations(result.graph, {"dense", "bias"}).operations.size() == 2);
  }

  TEST_CASE("fuse_operations says why it cannot") {
    const auto reason = [](const Names& names, const char* pattern) {
      const FusionResult result = fuse_operations(two_layers(), names, pattern);
      CHECK(result.operations.empty());
      CHECK(result.ops_after == result.ops_before);
      return result.rejected.at(0).reason;
    };
    CHECK_CONTAINS(reason({"dense", "log"}, ""),
                   R"(runs through add "bias", so fusing would make a cycle)");
    CHECK_CONTAINS(reason({"dense", "bias", "log", "second"}, ""), "each need a loop nest");
    CHECK_CONTAINS(reason({"bias", "log"}, "attention"), R"(do not match the pattern "attention")");
    CHECK_CONTAINS(reason({"bias", "log"}, "magic"), "the patterns are reindex, elementwise");
    CHECK_CONTAINS(reason({"bias", "lgo"}, ""), R"(is named "lgo")");
  }

  TEST_CASE("a user's pattern names a group, and its bonus can outweigh the cost") {
    for (const char* name : {"favourite", "other"}) {
      Graph g;
      const Value x = g.input("x", f32({"n", 32}));
      const Value y = named(g, name, [&] { return tanh(x); });
      g.output("y", named(g, "dense", [&] { return matmul(y, weights(g, {32, 512})); }));
      name[0] == 'f' ? check_fusion(g, 1, "test-favourite") : check_fusion(g, 2, "benefit score");
    }
  }

  TEST_CASE("of two groups that an op could join, the one with the higher score wins") {
    Graph g;
    const Value heavy = matmul(g.input("a", f32({"n", 900})), weights(g, {900, 8}));
    const Value light = named(g, "light", [&] { return sum(g.input("b", f32({"n", 8, 2})), {2}); });
    g.output("y", named(g, "add", [&] { return heavy + light; }));
    CHECK(explain(g).why_apart({"light", "add"}).value_or("") == "");
  }

  TEST_CASE("the validator finds each kind of error") {
    const FusionResult result = apply_fusion(two_layers());
    const auto errors = [&](const std::function<void(FusionIr&)>& damage) {
      FusedOperation fused = result.operations[0];
      damage(fused.ir);
      return fmt::to_string(fmt::join(validate_fusion(fused, result.original).errors, "\n"));
    };
    CHECK(errors([](FusionIr&) {}).empty());
    CHECK_CONTAINS(errors([](FusionIr& ir) { ir.variables[0].type.shape[1] = 33; }),
                   R"("x" is f32[n, 32] in the graph but f32[n, 33] in the fusion)");
    CHECK_CONTAINS(errors([](FusionIr& ir) { ir.variables.back().type.dtype = DType::f16; }),
                   "but f16[n, 64]");
    CHECK_CONTAINS(errors([](FusionIr& ir) { std::swap(ir.operations[2], ir.operations[3]); }),
                   R"(log "log" uses "bias" before it is defined)");
    CHECK_CONTAINS(errors([](FusionIr& ir) { ir.operations[3].operands[0] = 99; }), "not defined");
    CHECK_CONTAINS(
        errors([](FusionIr& ir) { ir.variables.back().location = Variable::in_register; }),
        R"(batch_matmul "second" needs "log", but the fusion does not store it)");
    CHECK_CONTAINS(
        errors([](FusionIr& ir) { ir.operations[2].operands[0] = ir.operations[3].results[0]; }),
        "a cycle inside the group");
    CHECK_CONTAINS(errors([](FusionIr& ir) {
                     ir.variables[ir.operations[2].results[0]].location = Variable::input;
                     ir.operations.erase(ir.operations.begin() + 2);
                   }),
                   R"(through add "bias" back into the group)");
  }

  TEST_CASE("the validator warns of shared memory, and of Div and Log") {
    const FusionResult result = apply_fusion(two_layers());
    FusedOperation fused = result.operations[0];
    fused.ir.memory.shared_bytes = 48 << 10;
    CHECK(validate_fusion(fused, result.original).warnings ==
          Names{R"(log "log" may be numerically unstable)"});
    ++fused.ir.memory.shared_bytes;
    CHECK_CONTAINS(validate_fusion(fused, result.original).warnings[0],
                   "49153 bytes of shared memory");

    Graph g;
    g.output("y", 1 / exp(g.input("x", f32({3}))));
    CHECK_CONTAINS(explain(g).groups.at(0).warnings.at(0), "divide");
  }
}

}  // namespace
}  // namespace fusewright::test
