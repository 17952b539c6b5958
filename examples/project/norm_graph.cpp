// A graph built in C++. The add and the ReLU fuse with our own op into one kernel.
#include <fusewright/dsl/named_graph.h>
#include <fusewright/ops/ops.h>

using namespace fusewright;

const NamedGraph norm("norm", [](Graph& graph) {
  const Value x = graph.input("x", f32({"tokens", 4}));
  const Value cos = graph.input("cos", f32({"tokens", 2}));
  const Value sin = graph.input("sin", f32({"tokens", 2}));
  const Value scale = graph.constant(Array(f32({4}), {1, 2, 3, 4}));
  graph.output("y", relu(call("rms_rope", {x + 1, scale, cos, sin})));
});
