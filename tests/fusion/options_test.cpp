// Each option, changing the result.
#include <numbers>

#include "check.h"

namespace fusewright::test {
namespace {

std::string lowered(const Graph& graph, const FusionOptions& options = {}) {
  return to_string(prepare(graph, {.fusion = options}).graph);
}

bool has_op(const Graph& graph, const std::string& op, const FusionOptions& options = {}) {
  return lowered(graph, options).find("= " + op + " ") != std::string::npos;
}

Graph chain_of_five() {
  Graph g;
  const Value x = g.input("x", f32({"n", 5}));
  g.output("y", -cast(exp(transpose(relu(x + 1)) * 2), DType::f16));
  return g;
}

Graph conv_block() {
  Graph g;
  const Value y = conv(g.input("x", f32({"n", 2, 9})), weights(g, {3, 2, 3}), weights(g, {3}));
  g.output("y", relu(batch_norm(y, weights(g, {3}), weights(g, {3}), weights(g, {3}),
                                weights(g, {3}) + 2)));
  return g;
}

TEST_SUITE("fusion") {
  TEST_CASE("without fusion, each op is one kernel, its broadcasts included") {
    check_fusion(chain_of_five(), 1);
    check_fusion(chain_of_five(), 7, "", {.enable_fusion = false});
  }

  TEST_CASE("a long chain is split, and reindexing and casts do not count") {
    check_fusion(chain_of_five(), 1, "", {.max_fusion_ops = 5});
    Graph g;
    g.output("y", -exp(relu(g.input("x", f32({"n"})) + 1) * 2));
    check_fusion(g, 2, "max_fusion_ops is 3", {.max_fusion_ops = 3});
    const FusionReport report = explain(g, {.fusion = {.max_fusion_ops = 3}});
    CHECK(report.groups[0].nodes.size() == 3);
    CHECK(report.groups[1].nodes.size() == 2);
    CHECK_CONTAINS(error_of([&] { explain(g, {.fusion = {.max_fusion_ops = 0}}); }), "at least 1");
  }

  TEST_CASE("a fusion must reach the least score") {
    Graph g;
    g.output("y", relu(matmul(g.input("x", f32({"n", 256})), weights(g, {256, 8}))));
    check_fusion(g, 1);
    check_fusion(g, 2, "the benefit score is 51, and min_benefit_score is 60",
                 {.min_benefit_score = 60});
  }

  TEST_CASE("a batch norm is folded into the weights") {
    CHECK(!has_op(conv_block(), "multiply"));
    CHECK(has_op(conv_block(), "multiply", {.enable_batch_norm_folding = false}));
    check_fusion(conv_block(), 1, "", {.max_fusion_ops = 2});
    check_fusion(conv_block(), 2, "max_fusion_ops",
                 {.max_fusion_ops = 2, .enable_batch_norm_folding = false});
  }

  TEST_CASE("a convolution's epilogue can be turned off") {
    check_fusion(conv_block(), 2, "enable_conv_activation_fusion is off",
                 {.enable_conv_activation_fusion = false});
  }

  TEST_CASE("gather-concat can be turned off") {
    Graph g;
    const Value ids = g.input("ids", i64({"n"}));
    g.output("y", concat({gather(weights(g, {5, 3}), ids), gather(weights(g, {6, 4}), ids)}, 1));
    check_fusion(g, 3, "gather-concat fusion is off", {.enable_gather_concat_fusion = false});
  }

  TEST_CASE("conservative fusion computes nothing twice, and recognises nothing") {
    Graph g;
    g.output("y", matmul(g.input("x", f32({"n", 8})) * 2, weights(g, {8, 256})));
    check_fusion(g, 1);
    check_fusion(g, 2, "which conservative fusion does not allow",
                 {.aggressiveness = conservative});
    CHECK(has_op(conv_block(), "multiply", {.aggressiveness = conservative}));
  }

  TEST_CASE("aggressive fusion computes a shared value in each consumer") {
    Graph g;
    const Value shared = g.input("x", f32({"n", 40})) * 2;
    g.output("rows", sum(shared, {1}));
    g.output("columns", amax(shared, {0}));
    check_fusion(g, 3, "so it is computed once and stored");
    check_fusion(g, 2, "", {.aggressiveness = aggressive});
  }

  TEST_CASE("a norm, a softmax or an activation in pieces is recognised, and counts as one op") {
    const auto variance = [](Value d) { return mean(d * d, {-1}, true); };
    const double root = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    const std::vector<std::pair<std::string, std::function<Value(Value)>>> forms{
        {"layer_norm",
         [&](Value x) {
           const Value d = x - mean(x, {1}, true);
           return weights(x.graph(), {33}) +
                  d / sqrt(variance(d) + 1e-3) * weights(x.graph(), {33});
         }},
        {"rms_norm",
         [&](Value x) {
           return weights(x.graph(), {33}) * (x * reciprocal(sqrt(1e-3 + variance(x))));
         }},
        {"mish", [](Value x) { return x * tanh(call("softplus", {x})); }},
        {"softmax",
         [](Value x) {
           const Value e = exp(x - amax(x, {0}, true));
           return e / sum(e, {0}, true);
         }},
        {"gelu", [](Value x) { return x * (erf(x / std::numbers::sqrt2) + 1) * 0.5; }},
        {"gelu_tanh",
         [&](Value x) { return 0.5 * x * (1 + tanh(root * (x + 0.044715 * x * x * x))); }},
        {"gelu_tanh",
         [&](Value x) { return x * (0.5 * (tanh(x * root * (1 + x * x * 0.044715)) + 1)); }}};
    for (const auto& [op, form] : forms) {
      Graph g;
      g.output("y", form(g.input("x", f32({"n", 33}))));
      INFO(lowered(g));
      CHECK(has_op(g, op));
      check_fusion(g, 1, "", {.max_fusion_ops = 1});
    }
    Graph g;
    const Value x = g.input("x", f32({"n"}));
    g.output("y", x * (erf(x / 1.4) + 1) * 0.5);
    CHECK(!has_op(g, "gelu"));
  }
}

}  // namespace
}  // namespace fusewright::test
