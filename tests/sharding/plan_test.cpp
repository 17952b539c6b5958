#include <algorithm>
#include <numeric>

#include <fusewright/dsl/op.h>
#include <fusewright/ops/nn.h>
#include <fusewright/sharding/plan.h>
#include <fusewright/sharding/planner/elimination.h>
#include <fusewright/sharding/planner/sharded_method.h>

#include "support.h"
#include "user_ops.h"

using namespace fusewright;
using namespace fusewright::sharding;
using namespace fusewright::test;

namespace {

/// Of this shape, with no memory behind it: planning must read none.
Value weight(Graph& graph, const std::string& name, const Shape& shape) {
  static char address = 0;
  static size_t offset = 0;
  return graph.constant(Array::view(f32(shape), {std::shared_ptr<void>(), &address + ++offset}),
                        name);
}

Graph mlp(const Dim& batch, int width) {
  Graph graph;
  const Value x = graph.input("x", f32({batch, width}));
  const Value hidden = gelu(matmul(x, weight(graph, "up", {width, 4 * width})));
  graph.output("y", matmul(hidden, weight(graph, "down", {4 * width, width})));
  return graph;
}

Graph lookups(const std::vector<int64_t>& rows, int width) {
  Graph graph;
  std::vector<Value> parts;
  for (const int64_t count : rows) {
    const Value ids = graph.input(fmt::format("ids{}", parts.size()), i64({512}));
    parts.push_back(
        gather(weight(graph, fmt::format("table{}", parts.size()), {count, width}), ids));
  }
  graph.output("y", sum(relu(concat(parts, 1)), {1}));
  return graph;
}

std::string placement_of(const ShardPlan& plan, const std::string& name) {
  const auto node = std::ranges::find(plan.main.graph->nodes(), name, &Node::name);
  return sharding::to_string(plan.main.steps.at(node->id).choice.outputs.at(0));
}

std::string collectives_of(const ShardPlan& plan) {
  std::vector<Strategy> moves;
  for (const GraphPlan::Step& step : plan.main.steps) {
    for (const Round& round : step.rounds) {
      for (const Move& move : round) {
        if (move.is_collective()) moves.push_back({{move.from}, move.to});
      }
    }
  }
  return fmt::format("{}", fmt::join(moves, "; "));
}

/// Each element plus its position. `wrong` forgets that a shard does not start at 0.
struct Ramp {
  bool wrong = false;
  [[nodiscard]] Tensor algorithm(const Tensor& x) const {
    return compute("y", x.shape(), [&](const Index& i) { return x(i) + cast(x.dtype(), i[0]); });
  }
  [[nodiscard]] Value sharded(const std::vector<Shard>& operands) const {
    const auto& [x, whole, start] = operands[0];
    return call("test_ramp", {x}) + scalar(x.graph(), wrong ? Dim(0) : start[0], x.dtype());
  }
};

OpInfo ramp_info(const char* name) {
  return {.name = name, .sharded_rules = {"S(0) -> S(0)"}, .examples = {{{f32({"n"})}}}};
}

const Op<Ramp> ramp(ramp_info("test_ramp"));
const Op<Ramp> wrong_ramp(ramp_info("test_wrong_ramp"), {true});

}  // namespace

TEST_SUITE_BEGIN("sharding");

TEST_CASE("elimination finds the least cost of a graph with cycles") {
  Random random(1);
  const std::vector<int> labels{3, 2, 4, 1, 3, 2};
  for (int trial = 0; trial < 50; ++trial) {
    std::vector<Factor> factors;
    for (int f = 0; f < 10; ++f) {
      const int a = static_cast<int>(random() % 6);
      const int b = (a + 1 + static_cast<int>(random() % 5)) % 6;
      Factor& factor = factors.emplace_back(std::vector{a, b}, Numbers(labels[a] * labels[b]));
      for (double& cost : factor.costs) cost = static_cast<double>(random() % 100);
    }
    const auto cost_of = [&](const auto& chosen) {
      return std::accumulate(
          factors.begin(), factors.end(), 0.0, [&](double total, const Factor& f) {
            return total + f.costs[chosen[f.variables[0]] * labels[f.variables[1]] +
                                   chosen[f.variables[1]]];
          });
    };
    double least = 1e9;
    for (int i = 0; i < 144; ++i)
      least = std::min(least, cost_of(position_in({labels.begin(), labels.end()}, i)));
    CHECK(cost_of(minimise(labels, factors)) == least);
  }
}

TEST_CASE("a large batch is data-parallel, and a small one tensor-parallel") {
  const ShardPlan large = plan_shards(mlp(4096, 256), {.ranks = 4});
  CHECK(placement_of(large, "up") == "R");
  CHECK(collectives_of(large) == "S(0) -> R");

  const ShardPlan small = plan_shards(mlp(1, 4096), {.ranks = 4});
  CHECK(placement_of(small, "up") == "S(1)");
  CHECK(placement_of(small, "down") == "S(0)");
  CHECK(collectives_of(small) == "P(sum) -> R");
  CHECK(small.usage[0].weights == 2 * 4096 * 4096 * 4);
  CHECK(small.usage[0].sent == 2 * 3 * 1024 * 4);

  CHECK(collectives_of(plan_shards(mlp(2, 4), {.ranks = 4})).empty());
  CHECK(collectives_of(plan_shards(mlp("batch", 16), {.ranks = 4, .machine = {.flops = 1e6}})) ==
        "S(0) -> R");
}

TEST_CASE("attention is split by heads, if the ranks divide them") {
  Graph graph;
  const Value x = graph.input("x", f32({1, 8, 2048}));
  const auto heads = [&](const char* name) {
    return transpose(reshape(matmul(x, weight(graph, name, {2048, 2048})), {1, 8, 16, 128}),
                     {0, 2, 1, 3});
  };
  const Value q = heads("q");
  const Value k = heads("k");
  const Value mixed = matmul(softmax(matmul(q, moveaxis(k, 2, 3))), heads("v"));
  graph.output(
      "y", matmul(reshape(moveaxis(mixed, 1, 2), {1, 8, 2048}), weight(graph, "o", {2048, 2048})));
  CHECK(collectives_of(plan_shards(graph, {.ranks = 4})) == "P(sum) -> R");
  CHECK(collectives_of(plan_shards(graph, {.ranks = 3})) != "P(sum) -> R");
}

TEST_CASE("tables go table-wise, column-wise or row-wise as suits them") {
  const ShardPlan many =
      plan_shards(lookups(std::vector<int64_t>(8, 10'000'000), 16), {.ranks = 4});
  CHECK(placement_of(many, "table0") == "W(0)");
  CHECK(placement_of(many, "table7") == "W(3)");
  CHECK(many.usage[3].weights / 1000 == 1'280'000);
  CHECK(placement_of(plan_shards(lookups({10'000'000}, 1024), {.ranks = 4}), "table0") == "S(1)");
  CHECK(placement_of(plan_shards(lookups({100'000'000}, 16), {.ranks = 64}), "table0") == "S(0)");
}

TEST_CASE("a budget is met, or the tensor is named") {
  const Graph graph = mlp(8, 2048);
  const Machine slow_network{.latency = 1};
  CHECK(collectives_of(plan_shards(graph, {.ranks = 8, .machine = slow_network})).empty());
  for (const Usage& usage :
       plan_shards(graph, {.ranks = 8, .memory = 20'000'000, .machine = slow_network}).usage) {
    CHECK(usage.weights + usage.tensors <= 20'000'000);
  }
  CHECK_CONTAINS(error_of([] {
                   plan_shards(lookups({1000, 10'000'000}, 64),
                               {.ranks = 2, .memory = 1'000'000'000});
                 }),
                 "\"table1\" (f32[10000000, 64], as S(");
}

TEST_CASE("a placement that cannot be is refused") {
  const auto error = [](const char* name, const char* placement) {
    return error_of([&] {
      plan_shards(lookups({10}, 4), {.ranks = 2, .placed = {{name, parse_placement(placement)}}});
    });
  };
  CHECK(error("table*", "s(-1)") == "no error");
  CHECK_CONTAINS(error("tabel0", "R"), "no input, weight or value \"tabel0\"");
  CHECK_CONTAINS(error("table0", "S(2)"), "no such dim");
  CHECK_CONTAINS(error("table0", "W(2)"), "there are 2 ranks");
  CHECK_CONTAINS(error("ids0", "P(sum)"), "only floats");
  CHECK_CONTAINS(error("ids0", "S(0"), "is no placement");
}

TEST_CASE("the rewrites of the built-in ops hold") {
  int rules = 0;
  for (const char* name : {"gather", "embedding_bag"}) {
    const OpDef& op = find_op(name);
    for (const Rule& rule : rewritten_rules(op)) {
      const Verdict verdict = check_rewrite(op, rule, 15);
      CHECK_MESSAGE(verdict.holds(), to_string(op, verdict));
      ++rules;
    }
  }
  const auto is_ours = [](const OpDef* op) {
    return op->sharded && !op->name.starts_with("test_");
  };
  CHECK(rules == std::ranges::count_if(registered_ops(), is_ours));
}

TEST_CASE("a user's rewrite is used if it holds, and refused if not") {
  const auto plan_for = [](const Op<Ramp>& op) {
    Graph graph;
    graph.output("y", op(graph.input("x", f32({1000}))));
    return plan_shards(
        graph, {.ranks = 2, .placed = {{"x", shard(0)}, {"y", shard(0)}}, .local_ports = true});
  };
  const ShardPlan plan = plan_for(ramp);
  CHECK(collectives_of(plan).empty());
  CHECK(run(partition(plan, 1), {{"x", Array(f32({500}))}})[0].number(1) == 501);
  CHECK_CONTAINS(error_of([&] { plan_for(wrong_ramp); }), "S(0) -> S(0) is wrong on 2 ranks");
}

TEST_CASE("shapes that shards bring about, with extents of 1, still compile right") {
  Graph graph;
  const Value y = tanh(graph.input("x", f32({1, 1, 6})));
  graph.output("moved", transpose(reshape(y, {1, 1, 1, 6}), {0, 2, 1, 3}));
  graph.output("positions", ramp(reshape(y, {6})));
  graph.output("row", gather(y, graph.constant(Array(i64({1}), {1})) + 2, 2));
  check_against_reference(graph);
}

TEST_CASE("a windowed op exchanges a halo, unless it uses absolute positions") {
  const auto plan_for = [](const char* op, int axis) {
    Graph graph;
    graph.output("y", call(op, {graph.input("x", f32({4096, 4096}))}));
    const std::map<std::string, Placement> placed{{"x", shard(axis)}, {"y", shard(axis)}};
    return plan_shards(graph, {.ranks = 4, .placed = placed, .local_ports = true});
  };
  const ShardPlan window = plan_for("test_causal_window", 1);
  CHECK(collectives_of(window) == "S(1) -> H(1)");
  CHECK(window.usage[1].sent == 4096 * 2 * 4);
  CHECK(window.usage[3].sent == 0);
  CHECK(plan_for("test_banded_attention", 0).usage[1].sent == 4096 * 3 * 4);
  CHECK(collectives_of(plan_for("test_ramped_window", 1)).find('H') == std::string::npos);

  const ShardPlan scan = plan_for("test_decay", 1);
  CHECK(collectives_of(scan) == "");
  CHECK(scan.usage[0].sent == 3 * 4096 * 2 * 4);
  CHECK_CONTAINS(sharding::to_string(scan), "all-gather of \"test_decay_1/totals\"");
}

TEST_CASE("an op without a rule runs replicated, and the plan says so") {
  struct Reverse {
    [[nodiscard]] Tensor algorithm(const Tensor& x) const {
      return compute("y", x.shape(), [&](const Index& i) { return x({x.extent(0) - 1 - i[0]}); });
    }
  };
  static const Op<Reverse> unknown({.name = "test_without_examples"});
  Graph graph;
  graph.output("y", unknown(graph.input("x", f32({8}))));
  const ShardPlan plan = plan_shards(graph, {.ranks = 2, .placed = {{"x", shard(0)}}});
  CHECK(collectives_of(plan) == "S(0) -> R");
  CHECK_CONTAINS(sharding::to_string(plan), "which has no rule");
}

TEST_SUITE_END();
