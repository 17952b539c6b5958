// Builds a graph in C++, compiles it once, and runs it at two batch sizes.
#include <fusewright/generators/session.h>
#include <fusewright/ops/ops.h>

using namespace fusewright;

int main() try {
  Graph graph;
  const Value x = graph.input("x", f32({"batch", 2}));
  const Value w = graph.constant(Array(f32({2, 3}), {1, 2, 3, 4, 5, 6}));
  const Value b = graph.constant(Array(f32({3}), {-10, 0, 10}));
  graph.output("y", relu(matmul(x, w) + b));

  const CompiledModel model = compile(graph);
  fmt::print("{}", to_string(model.report));

  Session session(model);
  for (const Array& input : {Array(f32({1, 2}), {1, 1}), Array(f32({2, 2}), {0, 3, -1, 0})}) {
    fmt::print("{}\n", session.run({{"x", input}})[0].numbers());
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
