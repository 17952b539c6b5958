// Every rank of a real MPI job runs these cases together. test_jobs.py starts it.
#define DOCTEST_CONFIG_IMPLEMENT
#include <fusewright/dsl/control.h>
#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/checking/sample_inputs.h>
#include <fusewright/generators/session.h>
#include <fusewright/generators/sharded.h>
#include <fusewright/ops/nn.h>
#include <fusewright/runtime/over_mpi.h>

#include "random_graph.h"
#include "user_ops.h"

namespace fusewright::test {
namespace {

using sharding::Placement;
using sharding::shard;
using sharding::ShardOptions;
using sharding::ShardPlan;
using Placed = std::map<std::string, Placement>;

fusewright_communicator world;

/// With a network that costs nothing, the plan splits whatever it can.
constexpr sharding::Machine eager{
    .latency = 0, .bandwidth = 1e15, .flops = 1e3, .memory_bandwidth = 1e3};

ShardPlan plan_for(const Graph& graph, const Placed& placed,
                   const sharding::Machine& machine = eager) {
  return sharding::plan_shards(graph, {.ranks = world.world, .placed = placed, .machine = machine});
}

Session session_for(const ShardPlan& plan, const CompileOptions& options = {}) {
  return {compile(plan, world.rank, options), world};
}

/// It also checks that the traffic is as predicted.
std::vector<Array> run_sharded(const ShardPlan& plan, const Feed& feed,
                               const CompileOptions& options = {}) {
  Session session = session_for(plan, options);
  std::vector<Array> outputs = session.run(feed);
  CHECK(session.bytes_sent() == plan.usage[world.rank].sent);
  return outputs;
}

void check_equal(const std::vector<Array>& got, const std::vector<Array>& expected) {
  for (size_t i = 0; i < got.size(); ++i) {
    CHECK_MESSAGE(
        difference(got[i], expected[i], reference_tolerance(expected[i])).value_or("") == "",
        "output ", i);
  }
}

Array split_result(const std::function<Value(Value)>& build, const Numbers& values) {
  Graph graph;
  graph.output("y", build(graph.input("x", f32({values.size()}))));
  const ShardPlan plan = plan_for(graph, {{"x", shard(0)}});
  CHECK(plan.usage[0].sent > 0);
  return run_sharded(plan, {{"x", Array(f32({values.size()}), values)}})[0];
}

sharding::Placements all_placements(const TensorType& type) {
  sharding::Placements all{{}, {Placement::whole, 0}, {Placement::whole, world.world - 1}};
  for (int axis = 0; axis < type.rank(); ++axis) all.push_back(shard(axis));
  if (!is_float(type.dtype)) return all;
  return joined(all, {{Placement::sum}, {Placement::avg}, {Placement::max}, {Placement::min}});
}

void check_random_placements(const Graph& graph) {
  Random random(graph.nodes().size() + world.world);
  const ShardPlan free = plan_for(graph, {});
  std::map<std::string, std::vector<TensorType>> named;
  for (const Node& node : free.main.graph->nodes()) {
    for (const Value& value : node.results()) named[value.label()].push_back(value.type());
  }
  Placed placed;
  for (const auto& [name, types] : named) {
    const sharding::Placements all = all_placements(types[0]);
    if (types.size() == 1 && random() % 3 == 0) placed[name] = all[random() % all.size()];
  }
  const ShardPlan plan = plan_for(graph, placed);
  INFO(sharding::to_string(plan));
  const Feed feed = sample_inputs(graph, {}, {});
  check_equal(run_sharded(plan, feed), run(graph, feed));
}

TEST_SUITE("ranks") {
  TEST_CASE("reductions over a split axis") {
    check_values(split_result([](Value x) { return sum(x) + 5; }, {1, 2, 3, 4}), {15});
    check_values(split_result([](Value x) { return mean(x); }, {1, 2, 6}), {3});
    check_values(split_result([](Value x) { return argmax(x, 0); }, {9, 1, 2, 7}), {0});
    check_values(split_result([](Value x) { return amax(x); }, {-3, -2}), {-2});
    check_values(split_result([](Value x) { return amin(x); }, {1, 2, NAN}), {NAN});
  }

  TEST_CASE("windows and reducers along a split axis") {
    const auto check = [](const Graph& graph, int axis, sharding::Choice::Method method) {
      // The network is now so slow that the plan sends as little as it can.
      Placed placed{{"x", shard(axis)}};
      for (const auto& [name, value] : graph.outputs()) {
        if (value.rank() == graph.inputs()[0].rank()) placed[name] = shard(axis);
      }
      const ShardPlan plan = plan_for(graph, placed, {.latency = 0, .bandwidth = 1e3});
      INFO(sharding::to_string(plan));
      CHECK(std::ranges::any_of(plan.main.steps, [&](const sharding::GraphPlan::Step& step) {
        return step.choice.method == method;
      }));
      const Feed feed = sample_inputs(graph, {}, {});
      check_equal(run_sharded(plan, feed), evaluate_reference(graph, feed));
    };
    for (const std::string op : {"moments", "first_maximum", "online_softmax", "decay",
                                 "causal_window", "banded_attention"}) {
      Graph graph;
      const bool attends = op == "banded_attention";
      const Value x = graph.input("x", f32(attends ? Shape{61, 8} : Shape{1, 61}));
      for (const Value& y : graph.apply(find_op("test_" + op), {x}))
        graph.output(fmt::format("y{}", y.index()), y);
      check(
          graph, attends ? 0 : 1,
          attends || op == "causal_window" ? sharding::Choice::halo : sharding::Choice::segmented);
    }
    Graph graph;
    const Value x = graph.input("x", f32({1, 1, 97, 5}));
    const Value filters = graph.constant(random_array(f32({2, 1, 5, 3})));
    const Value y = conv(x, filters, {}, {.strides = {2, 1}, .pads = {2, 1, 2, 1}});
    graph.output("y", max_pool(y, {3, 1}, {.pads = {1, 0, 1, 0}}));
    check(graph, 2, sharding::Choice::halo);
  }

  TEST_CASE("a tensor goes from any placement to any other") {
    const TensorType type = f16({5, 1, 6});
    Graph graph;
    Placed placed;
    Feed feed;
    for (const Placement& from : all_placements(type)) {
      for (const Placement& to : all_placements(type)) {
        const std::string number = fmt::to_string(feed.size());
        graph.output("y" + number, reshape(graph.input("x" + number, type), {5, 6, 1}));
        placed["x" + number] = from;
        placed["y" + number] = to;
        feed.emplace("x" + number, random_array(type, feed.size()));
      }
    }
    const std::vector<Array> outputs = run_sharded(plan_for(graph, placed), feed);
    for (size_t i = 0; i < outputs.size(); ++i)
      check_values(outputs[i], feed.at(fmt::format("x{}", i)).numbers());
  }

  TEST_CASE("one compilation serves all sizes, with shards that are uneven or empty") {
    Graph graph;
    const Value x = graph.input("x", f32({"batch", 5}));
    const Value y = softmax(matmul(x, graph.constant(random_array(f32({5, 7})))));
    graph.output("y", y);
    graph.output("peak", amax(y, {0}));
    Session session = session_for(plan_for(graph, {{"x", shard(0)}}));
    for (const int batch : {9, 1, 0, 4}) {
      const Feed feed = sample_inputs(graph, {}, {{"batch", batch}});
      check_equal(session.run(feed), evaluate_reference(graph, feed));
    }
    CHECK(session.bytes_sent() > 0);
    const Feed own = sample_inputs(graph, {}, {{"batch", 4 + world.rank}});
    CHECK_CONTAINS(error_of([&] { session.run(own); }), "out of step");
    CHECK_CONTAINS(error_of([&] { session.run(world.rank == 1 ? Feed{} : own); }), "(on rank 1)");
  }

  TEST_CASE("tables give the same rows however they are placed, and a bad id fails on all ranks") {
    for (const Placement& placement : {shard(0), shard(1), Placement{Placement::whole, 1}}) {
      Graph graph;
      const Value ids = graph.input("ids", i64({6}));
      const Value table = graph.constant(random_array(f32({500, 3})), "table");
      graph.output("rows", gather(table, ids));
      graph.output("clamped", gather(table, ids * 3, 0, BadIds::clamp));
      graph.output("zeros", gather(table, ids * 3, 0, BadIds::zeros));
      graph.output("bags",
                   embedding_bag(table, ids, graph.constant(Array(i64({3}), {0, 0, 4})), "mean"));
      const ShardPlan plan =
          plan_for(graph, {{"table", placement}}, {.latency = 0, .bandwidth = 1e3});
      Session session = session_for(plan);
      const std::string error =
          error_of([&] { session.run({{"ids", Array(i64({6}), {0, 0, 0, 0, 0, 500})}}); });
      CHECK_CONTAINS(error,
                     "id 500 at position [5] of \"ids\" is out of range for table \"table\", which "
                     "has 500 rows");
      const Feed feed{{"ids", Array(i64({6}), {499, -1, 0, -500, 250, 130})}};
      check_equal(session.run(feed), evaluate_reference(graph, feed));
    }
  }

  TEST_CASE("the body of a loop is sharded, and its condition replicated") {
    Graph graph;
    const Value x = graph.input("x", f32({3, 6}));
    const Value w = graph.constant(random_array(f32({6, 6})), "w");
    const LoopValues done = loop(graph, {.trips = 3}, {x}, [&](const Dim&, const Values& state) {
      return LoopValues{{tanh(matmul(state[0], w))}};
    });
    graph.output("y", done.state[0]);
    const Feed feed = sample_inputs(graph, {}, {});
    const ShardPlan plan = plan_for(graph, {{"w", shard(0)}});
    CHECK(plan.usage[0].sent > 0);
    check_equal(run_sharded(plan, feed), evaluate_reference(graph, feed));
    if (world.world == 2) {
      check_equal(run_sharded(plan, feed, {.gpu = parse_gpu("gpu-emulator")}),
                  evaluate_reference(graph, feed));
    }
  }

  TEST_CASE("ranks with different models do not start") {
    Graph graph;
    graph.output("y", graph.input("x", f32({4})) + (world.rank == 1 ? 1 : 2));
    CHECK_CONTAINS(error_of([&] { session_for(plan_for(graph, {})); }),
                   "ranks 0 and 1 have different models");
    const ShardPlan larger = plan_shards(graph, ShardOptions{.ranks = 7});
    CHECK_CONTAINS(error_of([&] { session_for(larger); }), "sharded for 7 ranks");
  }

  TEST_CASE("an error of MPI is returned, and the caller keeps its handler") {
    const std::vector<int> negative(world.world, -1);
    std::array<char, 2> bytes{};
    CHECK(world.all_to_all(world.handle, &bytes[0], negative.data(), negative.data(), &bytes[1],
                           negative.data(), negative.data()) != nullptr);
    MPI_Errhandler handler = MPI_ERRHANDLER_NULL;
    MPI_Comm_get_errhandler(MPI_COMM_WORLD, &handler);
    CHECK(handler == MPI_ERRORS_ARE_FATAL);
  }

  TEST_CASE("ranks compare every element of a split weight") {
    const auto identity = [](double value) {
      Array table(f32({1 << 16, 8}));
      table.set_number(12345, value);
      Graph graph;
      graph.output("y", gather(graph.constant(table, "table"), graph.input("ids", i64({4})), 0));
      return fingerprint_of(plan_for(graph, {{"table", shard(0)}}));
    };
    CHECK(identity(1) == identity(1));
    CHECK(identity(1) != identity(2));
  }

  TEST_CASE("random graphs under random placements") { check_graphs(check_random_placements, 12); }
}

// It takes minutes, so ctest leaves it out.
TEST_SUITE("ranks_property") {
  TEST_CASE("random graphs over all ops, under random placements") {
    check_graphs(check_random_placements);
  }
}

}  // namespace
}  // namespace fusewright::test

// NOLINTNEXTLINE(bugprone-exception-escape): doctest catches what the cases throw
int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  fusewright::test::world = fusewright_over_mpi(MPI_COMM_WORLD);
  doctest::Context context(argc, argv);
  context.setOption("abort-after", 1);
  // The others would wait for ever for a rank that has skipped the rest of a case.
  if (context.run() != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return MPI_Finalize();
}
