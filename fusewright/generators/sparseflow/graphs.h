// The kernels of the SparseFlow library. Each is a graph of one op, which the generators take
// through the compiler's own merging and scheduling.
#pragma once

#include <fusewright/ops/ops.h>

namespace fusewright::sparseflow {

/// Takes M, K and N, and a, b and mask.
inline Graph matmul_graph(DType dtype, int n, int m) {
  Graph graph;
  const Value a = graph.input("a", {dtype, {"M", "K"}});
  const Value b = graph.input("b", {dtype, {"K", "N"}});
  graph.output("c", masked_matmul(a, b, graph.input("mask", i32({ceil_div("M", 32)})), n, m));
  return graph;
}

/// One segment's lookups. Takes rows, width, batch and lookups, and table and ids.
inline Graph gather_graph(DType dtype) {
  Graph graph;
  const Value table = graph.input("table", {dtype, {"rows", "width"}});
  const Value ids = graph.input("ids", i64({"batch", "lookups"}));
  graph.output("out", gather(table, ids, 0, BadIds::zeros));
  return graph;
}

}  // namespace fusewright::sparseflow
