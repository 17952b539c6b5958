// Control flow in C++: doubles a vector's length until its sum is large, and keeps each sum.
#include <fusewright/dsl/control.h>
#include <fusewright/generators/session.h>
#include <fusewright/ops/ops.h>

using namespace fusewright;

int main() {
  Graph graph;
  const Value x = graph.input("x", f32({"n"}));
  const LoopValues done = loop(graph, {.trips = 10}, {x}, [&](const Dim&, const Values& state) {
    const Value longer = concat({state[0], state[0] * 2}, 0);
    const Value total = sum(longer);
    return LoopValues{
        .state = {longer}, .collected = {total}, .condition = less(total, scalar_like(total, 20))};
  });
  graph.output("grown", done.state[0]);
  graph.output("totals", done.collected[0]);

  for (const Array& output : Session(compile(graph)).run({{"x", Array(f32({1}), {3})}})) {
    fmt::print("{}\n", output.numbers());
  }
}
