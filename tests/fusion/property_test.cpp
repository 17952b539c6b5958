// Random DAGs over every registered op: fused equals unfused, at every aggressiveness.
#include <fusewright/dsl/reference/reference.h>
#include <fusewright/generators/checking/sample_inputs.h>

#include "check.h"
#include "random_graph.h"

namespace fusewright::test {
namespace {

/// Conservative fusion must agree bit for bit.
void check_graph(const Graph& graph) {
  INFO(to_string(graph));
  const Feed feed = sample_inputs(graph, {}, {});
  const std::vector<Array> unfused = run(graph, feed, {.fusion = {.enable_fusion = false}});
  for (const Aggressiveness level : {conservative, Aggressiveness::medium, aggressive}) {
    const CompileOptions options{.fusion = {.aggressiveness = level}};
    INFO(to_string(explain(graph, options)));
    const std::vector<Array> fused = run(graph, feed, options);
    for (size_t i = 0; i < fused.size(); ++i) {
      const Tolerance tolerance =
          level == conservative ? Tolerance{} : reference_tolerance(unfused[i]);
      CHECK_MESSAGE(difference(fused[i], unfused[i], tolerance).value_or("") == "", "output ", i);
    }
  }
}

void check_on_gpu(const Graph& graph) {
  INFO(to_string(graph));
  CHECK_NOTHROW(check_against_reference(graph, {{}}, {{.gpu = parse_gpu("gpu-emulator:gfx942")}}));
}

TEST_SUITE("property") {
  TEST_CASE("an epilogue does not change the order in which a short row is added") {
    Graph graph;
    const Value x = graph.input("x", f32({67, 3}));
    graph.output("y", x - mean(x, {1}, true));
    check_graph(graph);
  }

  TEST_CASE("random graphs over all ops give the same values fused and unfused") {
    check_graphs(check_graph);
  }
}

TEST_SUITE("gpu") {
  TEST_CASE("random graphs match the reference on the GPU emulator") {
    check_graphs(check_on_gpu, 15);
  }
}

// It takes minutes, so ctest leaves it out.
TEST_SUITE("gpu_property") {
  TEST_CASE("random graphs over all ops match the reference on the GPU emulator") {
    check_graphs(check_on_gpu);
  }
}

}  // namespace
}  // namespace fusewright::test
