// Lesson 3: a model that scores how well each item suits a query.
#include <fusewright/dsl/named_graph.h>
#include <fusewright/ops/ops.h>

using namespace fusewright;

const NamedGraph scorer("scorer", [](Graph& graph) {
  const Value items = graph.constant(Array(f32({3, 2}), {1, 0, 0, 1, -1, 0}), "items");
  const Value weights = graph.constant(Array(f32({2, 2}), {2, 0, 0, 2}));
  const Value query = matmul(graph.input("features", f32({"batch", 2})), weights);
  const Value item = gather(items, graph.input("ids", i64({"batch"})));
  graph.output("score", sigmoid(call("cosine", {query, item})));
});
