// Steers fusion with a pattern, and looks at the result.
#include <fusewright/fusion/fusion.h>
#include <fusewright/ops/ops.h>

using namespace fusewright;

const bool registered = register_pattern(
    {"my-lookups", [](const Group& group) { return group.has(Family::gather); }, /*bonus=*/10});

int main() try {
  Graph graph;
  const Value rows = gather(graph.input("table", f32({1000, 64})), graph.input("ids", i64({"n"})));
  graph.output("y", matmul(softmax(relu(rows)), graph.input("w", f32({64, 8}))));

  const FusionResult result = apply_fusion(graph);
  for (const FusedOperation& fused : result.operations) {
    fmt::print("{} of {} ops\n", fused.pattern, fused.constituents.size());
  }
  for (const Rejection& rejection : result.rejected) fmt::print("{}\n", rejection.reason);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
